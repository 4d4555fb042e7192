/* Runs a list of recorded calls, whose arguments are stored in one block of bytes, the *image*.
   singacpp/_recorder.py writes both the list and the image. */
#pragma once
#include "api/runtime.h"

typedef struct {
    uintptr_t function; /* an int (*)(const void *), which takes a struct of arguments and returns a status */
    int64_t arguments;  /* the offset of that struct in the image */
} command;

/* An argument that differs between runs, at offset `place` of the image. If `bytes` is 0, it is set to the address
   bases[slot] + offset. Otherwise that many bytes are copied to it from that address. Slot 0 is the image itself. */
typedef struct {
    int64_t place, slot, offset, bytes;
} patch;

/* Patches a copy of the image, so that several threads may run one list, and makes the calls in order. */
status run_commands(int64_t command_count, const command *commands, int64_t patch_count, const patch *patches,
                    int64_t image_bytes, const char *image, void *const *bases);
