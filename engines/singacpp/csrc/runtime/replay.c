#include "api/replay.h"

#include "runtime/workspace.h"

#include <string.h>

status run_commands(int64_t command_count, const command *commands, int64_t patch_count, const patch *patches,
                    int64_t image_bytes, const char *image, void *const *bases) {
    char *copy = workspace_acquire(image_bytes);
    if (!copy)
        return STATUS_NO_MEMORY;
    memcpy(copy, image, image_bytes);
    for (const patch *p = patches; p < patches + patch_count; p++) {
        const char *address = (p->slot ? (const char *)bases[p->slot] : copy) + p->offset;
        if (p->bytes)
            memcpy(copy + p->place, address, p->bytes);
        else
            memcpy(copy + p->place, &address, sizeof address);
    }
    status result = STATUS_OK;
    for (const command *c = commands; c < commands + command_count && !result; c++)
        result = ((int (*)(const void *))c->function)(copy + c->arguments);
    workspace_release(copy);
    return result;
}
