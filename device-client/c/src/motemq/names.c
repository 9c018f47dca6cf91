/* The rules for names. The broker closes a connection that sends bad UTF-8, so one such topic in
 * the outbox would end every connection. */
#include "internal.h"

/* Returns the length of the character at `at`, or 0 if it is not UTF-8 (RFC 3629, section 4). */
static size_t character_len(const uint8_t *at) {
    uint8_t lead = at[0];
    if (lead < 0x80) return 1;
    if (lead < 0xc2 || lead > 0xf4) return 0;
    size_t len = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < len; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
    }
    bool is_overlong = (lead == 0xe0 && at[1] < 0xa0) || (lead == 0xf0 && at[1] < 0x90);
    bool is_unassigned = (lead == 0xed && at[1] >= 0xa0) || (lead == 0xf4 && at[1] >= 0x90);
    return is_overlong || is_unassigned ? 0 : len;
}

bool mmq_is_name(const char *name, mmq_name_kind kind) {
    if (!name || !*name) return false;
    const uint8_t *start = (const uint8_t *)name, *at = start;
    for (size_t len; *at; at += len) {
        len = character_len(at);
        if (len == 0) return false;
        if (kind >= MMQ_CLIENT_NAME && (*at < ' ' || *at == 0x7f)) return false;
        if (kind == MMQ_GROUP_NAME && *at == '/') return false;
        if (kind != MMQ_CLIENT_NAME && (*at == '+' || *at == '#')) {
            bool starts_level = at == start || at[-1] == '/';
            bool ends_level = at[1] == 0 || (*at == '+' && at[1] == '/');
            if (kind != MMQ_FILTER || !starts_level || !ends_level) return false;
        }
    }
    return kind < MMQ_CLIENT_NAME || at - start <= 255;
}
