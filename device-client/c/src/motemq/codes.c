/* The names of the codes, as the broker's logs spell them. */
#include "../motemq.h"

#include <string.h>

const char *motemq_code_name(motemq_code code) {
    /* One string, which saves a table of pointers. */
    const char *name = "ok\0malformed\0protocol\0unsupported\0not-allowed\0taken-over\0"
                       "invalid-name\0too-large\0not-found\0group-deleted\0queue-full\0"
                       "overloaded\0storage\0timed-out\0not-reading\0shutting-down\0"
                       "access-changed\0dismissed\0out-of-order";
    if (code > MOTEMQ_OUT_OF_ORDER) return "unknown";
    for (; code > 0; code--) name += strlen(name) + 1;
    return name;
}
