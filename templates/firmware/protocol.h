/* SPDX-License-Identifier: MIT */
/* The numbers of the wire protocol. They are only ever added to. */
#ifndef EDGELLM_PROTOCOL_H
#define EDGELLM_PROTOCOL_H

#define PROTOCOL_VERSION 1u

enum {
    COMMAND_HELLO = 0,
    COMMAND_PART = 1,
    COMMAND_MORE = 2,
    COMMAND_HEALTH = 3,
    COMMAND_CHECK_WEIGHTS = 4,
    COMMAND_RESET = 5,
    COMMAND_FEED = 6,
    COMMAND_SAMPLE = 7,
    COMMAND_CHECKSUM = 8,
    COMMAND_LOGITS = 9,
    COMMAND_LOGPROBS = 10,
    COMMAND_TRACE = 11,
    COMMAND_PROFILE = 12,
    COMMAND_SCORE = 13,
    COMMAND_SCORE_HIDDEN = 14,
    COMMAND_SCORE_LOGPROBS = 15,
    COMMAND_ENCODE = 16,
    COMMAND_DECODE = 17,
    COMMAND_ANSWER = 20,
    COMMAND_READ_ANSWER = 21
};

enum { KIND_REPLY = 0x80, KIND_WORKING = 0x81, KIND_FAULT = 0x82 };

enum { FLAG_QUIET = 0x01 };

/* A reply's status is one of these, or a code from edgellm.h. */
enum {
    STATUS_NO_SESSION = -64,
    STATUS_UNKNOWN_COMMAND = -65,
    STATUS_MALFORMED = -66,
    STATUS_POSITION = -67
};

#endif
