// SPDX-License-Identifier: MIT
/* dlopen() would find the vDSO too, but would run other libraries' constructors out of turn. */
#include <link.h>
#include <sys/auxv.h>

#include "loader.h"

void *vdso_symbol(const char *name)
{
    char *base = (char *)getauxval(AT_SYSINFO_EHDR);

    if (!base)
        return NULL;

    /* The vDSO is mapped whole, with its section headers, and is linked at address 0. */
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)base;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(base + header->e_shoff);

    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        if (section->sh_type != SHT_DYNSYM)
            continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(base + section->sh_offset);
        const char *names = base + sections[section->sh_link].sh_offset;

        for (size_t i = 0; i < section->sh_size / sizeof(*symbols); i++)
            if (strcmp(names + symbols[i].st_name, name) == 0)
                return base + symbols[i].st_value;
    }
    return NULL;
}
