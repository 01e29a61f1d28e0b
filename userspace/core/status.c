// SPDX-License-Identifier: MIT
/* Like the core, this file must not call libc. */
#include "status.h"

#define QUOTED(text) #text
#define VALUE_OF(macro) QUOTED(macro)
#define SET(field, value) __atomic_store_n(&flexsc__status.field, value, __ATOMIC_RELEASE)

__attribute__((used)) struct flexsc__status flexsc__status;

// clang-format off
__asm__(".pushsection .note.flexsc, \"a\", @note\n"
        ".balign 4\n"
        ".long 2f - 1f, 4, " VALUE_OF(FLEXSC__STATUS_VERSION) "\n"
        "1: .asciz \"" FLEXSC__STATUS_NOTE "\"\n"
        "2: .balign 4\n"
        ".long flexsc__status - .\n"
        ".popsection");
// clang-format on

void flexsc__show(const char *library, struct flexsc__choice choice, struct reason reason)
{
    SET(choice.engine, choice.engine);
    SET(choice.reason, choice.reason);
    SET(reason.code, reason.code);
    SET(reason.text, reason.text);
    SET(library, library);
}

void flexsc__add_meter(struct flexsc__meter **list, struct flexsc__meter *meter,
                       const struct flexsc__counts *counts)
{
    meter->counts = counts;
    do
        meter->next = __atomic_load_n(list, __ATOMIC_RELAXED);
    while (!__sync_bool_compare_and_swap(list, meter->next, meter));
}
