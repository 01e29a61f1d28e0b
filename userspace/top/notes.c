// SPDX-License-Identifier: MIT
/* Only memory is read, since the files may have been upgraded, or be in a container. */
#include "notes.h"

#include <elf.h>
#include <inttypes.h>
#include <stdlib.h>

#include "status.h"

enum {
    MAX_SEGMENTS = 32,
    MAX_NOTES = 32
};

struct mapping {
    uintptr_t start;
    uint64_t offset, inode;
    char rights[5];
};

struct our_note {
    Elf64_Nhdr header;
    char name[8];
    int32_t distance;
};

static size_t padded(size_t size)
{
    return (size + 3) & ~3UL;
}

static bool search_segment(const struct target *target, uintptr_t at, size_t size,
                           struct note *found)
{
    const uintptr_t end = at + size;
    struct our_note note;

    for (int i = 0; i < MAX_NOTES && at + sizeof(note) <= end; i++) {
        if (!read_memory(target, (void *)at, &note, sizeof(note)))
            break;
        if (note.header.n_namesz == sizeof(FLEXSC__STATUS_NOTE) &&
            memcmp(note.name, FLEXSC__STATUS_NOTE, sizeof(FLEXSC__STATUS_NOTE)) == 0) {
            found->version = note.header.n_type;
            found->status = (void *)(at + offsetof(struct our_note, distance) + note.distance);
            return true;
        }
        at += sizeof(note.header) + padded(note.header.n_namesz) + padded(note.header.n_descsz);
    }
    return false;
}

static bool search_object(const struct target *target, uintptr_t start, struct note *found)
{
    Elf64_Phdr segments[MAX_SEGMENTS];
    Elf64_Ehdr header;
    uintptr_t bias = 0;

    if (!read_memory(target, (void *)start, &header, sizeof(header)) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_phnum > MAX_SEGMENTS ||
        !read_memory(target, (void *)(start + header.e_phoff), segments,
                     header.e_phnum * sizeof(*segments)))
        return false;

    const Elf64_Phdr *end = segments + header.e_phnum;

    for (const Elf64_Phdr *each = segments; each < end; each++)
        if (each->p_type == PT_LOAD && !each->p_offset)
            bias = start - each->p_vaddr;
    for (const Elf64_Phdr *each = segments; each < end; each++)
        if (each->p_type == PT_NOTE &&
            search_segment(target, bias + each->p_vaddr, each->p_memsz, found))
            return true;
    return false;
}

static bool parse_mapping(const char *line, struct mapping *mapping)
{
    return sscanf(line, "%" SCNxPTR "-%*x %4s %" SCNx64 " %*s %" SCNu64, &mapping->start,
                  mapping->rights, &mapping->offset, &mapping->inode) == 4;
}

/* A file is read only once an executable mapping of it is found, so no data file is paged in. */
size_t find_notes(const struct target *target, struct note *notes, size_t room)
{
    FILE *maps = open_file_of(target, "maps");
    struct mapping mapping, head = {0};
    size_t count = 0, size = 0;
    char *line = NULL;

    if (!maps)
        return 0;
    while (count < room && getline(&line, &size, maps) > 0) {
        if (!parse_mapping(line, &mapping) || !mapping.inode || mapping.rights[3] != 'p')
            continue;
        if (!mapping.offset)
            head = mapping;
        if (mapping.rights[2] == 'x' && mapping.inode == head.inode) {
            count += search_object(target, head.start, &notes[count]);
            head.inode = 0;
        }
    }
    free(line);
    fclose(maps);
    return count;
}
