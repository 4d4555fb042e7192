/* Running a list of recorded calls. singacpp/_recorder.py writes such lists. */
#pragma once
#include "api/runtime.h"

typedef struct {
    uintptr_t function; /* an int (*)(const void *), which takes a struct of arguments and returns a status */
    int64_t arguments;  /* where that struct lies in the image */
} command;

/* A place in the image that differs between runs. It gets the address bases[slot] + offset, or, if `bytes` is not 0,
   that many bytes from there. Slot 0 is the image itself. */
typedef struct {
    int64_t place, slot, offset, bytes;
} patch;

/* Patches a copy of the image, so that several threads may run one list, and makes the calls in order. */
status run_commands(int64_t command_count, const command *commands, int64_t patch_count, const patch *patches,
                    int64_t image_bytes, const char *image, void *const *bases);
