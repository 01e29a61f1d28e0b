// SPDX-License-Identifier: MIT
/* A pairing heap of deadlines. Its nodes are in the threads, so it never allocates. */
#include "timers.h"

#include <stddef.h>

static void attach(struct timer **link, struct timer *timer)
{
    *link = timer;
    if (timer)
        timer->link = link;
}

/* The caller sets the result's sibling and link. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;

    struct timer *earlier = b->deadline < a->deadline ? b : a;
    struct timer *later = earlier == a ? b : a;

    attach(&later->sibling, earlier->child);
    attach(&earlier->child, later);
    return earlier;
}

static struct timer *meld_siblings(struct timer *timer)
{
    struct timer *pairs = NULL, *root = NULL;

    while (timer) {
        struct timer *rest = timer->sibling ? timer->sibling->sibling : NULL;
        struct timer *pair = meld(timer, timer->sibling);

        pair->sibling = pairs;
        pairs = pair;
        timer = rest;
    }
    while (pairs) {
        struct timer *rest = pairs->sibling;

        root = meld(root, pairs);
        pairs = rest;
    }
    return root;
}

void timer_add(struct timer **heap, struct timer *timer, uint64_t deadline)
{
    *timer = (struct timer){.deadline = deadline};
    struct timer *root = meld(*heap, timer);

    root->sibling = NULL;
    attach(heap, root);
}

/* The timer's children, melded, take its place. None of them is earlier than its parent. */
void timer_remove(struct timer *timer)
{
    struct timer *heir = meld_siblings(timer->child);

    if (heir)
        attach(&heir->sibling, timer->sibling);
    attach(timer->link, heir ? heir : timer->sibling);
    timer->deadline = 0;
}
