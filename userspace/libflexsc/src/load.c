// SPDX-License-Identifier: MIT
/* Deciding whether a server that can also trap should post its calls. */
#include "config.h"
#include "loop.h"
#include "stats.h"

enum {
    LEFT_TO_SERVER = -1,
    /* The average covers about this many requests, and is stored multiplied by this. */
    SPAN = 1024,
    LARGEST_TURN = 64,
    /* The kernel's engine saves traps even in a small batch. The user engine saves none. */
    KERNELS_MIN_BATCH = 5,
};

int flexsc__set_up_load(struct flexsc__loop *loop)
{
    bool as_published = loop->core.remote || !loop->core.features;

    loop->load.min_batch = loop->core.user ? LEFT_TO_SERVER : as_published ? 0 : KERNELS_MIN_BATCH;
    return flexsc__read_min_batch(&loop->load.min_batch);
}

/* The average is weighted by request, so one large batch outweighs a few small ones. */
static bool weigh(struct flexsc__load *load, unsigned requests, unsigned fewest)
{
    unsigned batch = requests < LARGEST_TURN ? requests : LARGEST_TURN;

    if (load->min_batch != (uint32_t)LEFT_TO_SERVER)
        fewest = load->min_batch;
    else if (fewest > LARGEST_TURN)
        fewest = LARGEST_TURN;
    load->average += batch * batch - load->average * batch / SPAN;
    /* The threshold to stop is lower, since each change of path may cost the server something. */
    if (load->average >= fewest * (SPAN - LARGEST_TURN))
        load->posts = true;
    else if (load->average < fewest * SPAN * 2 / 3)
        load->posts = false;
    return load->posts;
}

bool flexsc_worth_posting(unsigned requests, unsigned fewest)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (!loop)
        return false;
    bool posts = weigh(&loop->load, requests, fewest);

    flexsc__stats_note_requests(&loop->meter, requests, posts);
    return posts;
}
