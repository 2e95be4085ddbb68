# SPDX-License-Identifier: MIT
cmake_minimum_required(VERSION 3.13)
project(frozen_verify_example C)

add_subdirectory(../.. frozen)
add_executable(example main.c)
target_link_libraries(example PRIVATE frozen_verify)
