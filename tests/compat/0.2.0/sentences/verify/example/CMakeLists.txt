# SPDX-License-Identifier: MIT
cmake_minimum_required(VERSION 3.13)
project(model_verify_example C)

add_subdirectory(../.. model)
add_executable(example main.c)
target_link_libraries(example PRIVATE model_verify)
