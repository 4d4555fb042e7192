// The update of many parameters, for a device that takes arrays only as a kernel's arguments, as OpenCL 1.2 does.
// The kernel is generated, because the device limits the number of arguments: see _program.py.

#include "member.h"
