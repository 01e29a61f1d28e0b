// SPDX-License-Identifier: MIT
/* The event module that `use flexsc;` selects. */
#include "ngx_flexsc_internal.h"

#include <sys/epoll.h>

#define ENTRIES_PER_PAGE 64
#define MAX_PAGES 1024
#define SPARE_PAGES 4
/* Every connection may have a read waiting, and the spare pages then keep the rest moving. */
#define MAX_CONNECTIONS ((MAX_PAGES - SPARE_PAGES) * ENTRIES_PER_PAGE)

typedef struct {
    ngx_array_t *cores; /* of unsigned */
    ngx_flag_t parking;
} conf_t;

ngx_uint_t ngx_use_flexsc;

static char *set_cores(ngx_conf_t *cf, ngx_command_t *command, void *data)
{
    const ngx_str_t *words = cf->args->elts;
    conf_t *conf = data;

    if (conf->cores)
        return "is duplicate";
    conf->cores = ngx_array_create(cf->pool, cf->args->nelts, sizeof(unsigned));
    if (!conf->cores)
        return NGX_CONF_ERROR;

    for (ngx_uint_t i = 1; i < cf->args->nelts; i++) {
        ngx_int_t cpu = ngx_atoi(words[i].data, words[i].len);
        unsigned *core = ngx_array_push(conf->cores);

        if (cpu == NGX_ERROR || cpu >= sysconf(_SC_NPROCESSORS_CONF))
            return "must list CPUs of this machine by number";
        if (!core)
            return NGX_CONF_ERROR;
        *core = cpu;
    }
    return NGX_CONF_OK;
}

static void *create_conf(ngx_cycle_t *cycle)
{
    conf_t *conf = ngx_pcalloc(cycle->pool, sizeof(*conf));

    if (conf)
        conf->parking = NGX_CONF_UNSET;
    return conf;
}

static char *init_conf(ngx_cycle_t *cycle, void *data)
{
    conf_t *conf = data;

    ngx_conf_init_value(conf->parking, 1);
    return NGX_CONF_OK;
}

static ngx_int_t start_loop(ngx_cycle_t *cycle)
{
    const conf_t *conf = ngx_event_get_conf(cycle->conf_ctx, ngx_flexsc_module);
    /* Each connection may have a read waiting. The rest is for what a turn posts. */
    ngx_uint_t pages = 2 * cycle->connection_n / ENTRIES_PER_PAGE + SPARE_PAGES;
    struct flexsc_config config = {
        .flags = conf->parking ? 0 : FLEXSC_CONFIG_NO_PARKING,
        .pages = ngx_min(pages, MAX_PAGES),
        .nr_cores = conf->cores ? conf->cores->nelts : 0,
        .cores = conf->cores ? conf->cores->elts : NULL,
    };
    int error = flexsc_init_with(&config);

    if (!error)
        error = flexsc_set_buffers(&ngx_flexsc_buffers);
    if (error) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, -error,
                      "\"use flexsc\" cannot register %ud syscall pages%s", config.pages,
                      error == -ENOSYS ? ": this kernel has no FlexSC" : "");
        return NGX_ERROR;
    }
    return NGX_OK;
}

/* In the master, so that a start or a reload fails before any worker does. */
char *ngx_flexsc_try(ngx_cycle_t *cycle)
{
    if (cycle->connection_n > MAX_CONNECTIONS) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, 0,
                      "\"worker_connections\" above %d cannot be served with \"use flexsc\"",
                      MAX_CONNECTIONS);
        return NGX_CONF_ERROR;
    }
    if (ngx_use_flexsc || ngx_process == NGX_PROCESS_SIGNALLER)
        return NGX_CONF_OK;
    if (start_loop(cycle) != NGX_OK)
        return NGX_CONF_ERROR;
    flexsc_fini();
    return NGX_CONF_OK;
}

static ngx_int_t add_event(ngx_event_t *ev, ngx_int_t event, ngx_uint_t flags)
{
    ngx_connection_t *c = ev->data;
    ngx_flexsc_socket_t *s = ngx_flexsc_socket(c->fd);

    if (s && !ev->write) {
        ngx_flexsc_want_input(s);
        return NGX_OK;
    }
    if (ev->active)
        return NGX_OK;
    if (!s && (ev->accept ? ngx_flexsc_listen(c) : ngx_flexsc_watch(c, EPOLLIN)) != NGX_OK)
        return NGX_ERROR;
    ev->active = 1;
    return NGX_OK;
}

/* A client's calls go on until its socket is closed. */
static ngx_int_t delete_event(ngx_event_t *ev, ngx_int_t event, ngx_uint_t flags)
{
    ngx_connection_t *c = ev->data;

    if (!ev->active || ngx_flexsc_socket(c->fd))
        return NGX_OK;
    ev->active = 0;
    if (!ev->accept)
        return ngx_flexsc_unwatch(c);
    ngx_flexsc_stop_listening(c);
    return NGX_OK;
}

static ngx_int_t add_connection(ngx_connection_t *c)
{
    return c->read->channel ? add_event(c->read, NGX_READ_EVENT, 0) : ngx_flexsc_adopt(c);
}

static ngx_int_t init(ngx_cycle_t *cycle, ngx_msec_t timer);

/* Waits until the kernel has let go of all memory, which nginx is about to free. */
static void done(ngx_cycle_t *cycle)
{
    if (!ngx_use_flexsc)
        return;
    /* nginx takes what is queued to be written. */
    ngx_flexsc_post_queues();
    flexsc_flush();
    flexsc_fini();
}

static ngx_str_t name = ngx_string("flexsc");

static ngx_event_module_t context = {
    .name = &name,
    .create_conf = create_conf,
    .init_conf = init_conf,
    .actions = {.add = add_event,
                .del = delete_event,
                .enable = add_event,
                .disable = delete_event,
                .add_conn = add_connection,
                .process_events = ngx_flexsc_process_events,
                .init = init,
                .done = done},
};

static ngx_int_t init(ngx_cycle_t *cycle, ngx_msec_t timer)
{
    if (start_loop(cycle) != NGX_OK || ngx_flexsc_watch_init(cycle) != NGX_OK)
        return NGX_ERROR;
    ngx_use_flexsc = 1;
    ngx_io = ngx_os_io;
    ngx_event_actions = context.actions;
    ngx_event_flags = NGX_USE_CLEAR_EVENT;
    return NGX_OK;
}

static ngx_command_t commands[] = {
    {.name = ngx_string("flexsc_cores"), .type = NGX_EVENT_CONF | NGX_CONF_1MORE, .set = set_cores},
    {.name = ngx_string("flexsc_parking"),
     .type = NGX_EVENT_CONF | NGX_CONF_FLAG,
     .set = ngx_conf_set_flag_slot,
     .offset = offsetof(conf_t, parking)},
    ngx_null_command,
};

ngx_module_t ngx_flexsc_module = {
    NGX_MODULE_V1,        .ctx = &context, .commands = commands, .type = NGX_EVENT_MODULE,
    .exit_process = done,
};
