// SPDX-License-Identifier: MIT
/* The event module that `use flexsc;` selects. It is epoll's, with rounds after each turn. */
#include "ngx_flexsc_internal.h"

#define DEFAULT_BATCH 64
#define ENTRIES_PER_PAGE 64

extern ngx_module_t ngx_epoll_module, ngx_flexsc_module;

ngx_uint_t ngx_use_flexsc;

static char *set_cores(ngx_conf_t *cf, ngx_command_t *command, void *data)
{
    const ngx_str_t *words = cf->args->elts;
    ngx_flexsc_conf_t *conf = data;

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
    ngx_flexsc_conf_t *conf = ngx_palloc(cycle->pool, sizeof(*conf));

    if (conf)
        *conf = (ngx_flexsc_conf_t){.parking = NGX_CONF_UNSET, .batch = NGX_CONF_UNSET};
    return conf;
}

static ngx_int_t start_loop(ngx_cycle_t *cycle, ngx_uint_t level)
{
    const ngx_flexsc_conf_t *conf = ngx_event_get_conf(cycle->conf_ctx, ngx_flexsc_module);
    struct flexsc_config config = {
        .flags = conf->parking ? 0 : FLEXSC_CONFIG_NO_PARKING,
        /* Every step of a round has an entry, so posting cannot fail. */
        .pages = conf->batch * NGX_FLEXSC_STEPS / ENTRIES_PER_PAGE + 1,
        .nr_cores = conf->cores ? conf->cores->nelts : 0,
        .cores = conf->cores ? conf->cores->elts : NULL,
    };
    int error = flexsc_init_with(&config);

    if (!error)
        return NGX_OK;
    ngx_log_error(level, cycle->log, -error, "\"use flexsc\" cannot register %ud syscall pages%s%s",
                  config.pages, error == -ENOSYS ? ": this kernel has no FlexSC" : "",
                  level == NGX_LOG_EMERG ? "" : ", so this worker only uses epoll");
    return NGX_ERROR;
}

/* The master starts a trial loop, so that a start or a reload fails if FlexSC is unavailable. */
static char *init_conf(ngx_cycle_t *cycle, void *data)
{
    const ngx_event_conf_t *events = ngx_event_get_conf(cycle->conf_ctx, ngx_event_core_module);
    ngx_flexsc_conf_t *conf = data;

    ngx_conf_init_value(conf->parking, 1);
    ngx_conf_init_value(conf->batch, DEFAULT_BATCH);
    if (events->use != ngx_flexsc_module.ctx_index || ngx_use_flexsc ||
        ngx_process == NGX_PROCESS_SIGNALLER)
        return NGX_CONF_OK;
    if (start_loop(cycle, NGX_LOG_EMERG) != NGX_OK)
        return NGX_CONF_ERROR;
    flexsc_fini();
    return NGX_CONF_OK;
}

static const ngx_event_actions_t *epoll(void)
{
    return &((ngx_event_module_t *)ngx_epoll_module.ctx)->actions;
}

static ngx_int_t process_events(ngx_cycle_t *cycle, ngx_msec_t timer, ngx_uint_t flags)
{
    ngx_int_t status = epoll()->process_events(cycle, timer, flags);

    ngx_flexsc_run_rounds();
    return status;
}

static ngx_int_t init(ngx_cycle_t *cycle, ngx_msec_t timer)
{
    const ngx_flexsc_conf_t *conf = ngx_event_get_conf(cycle->conf_ctx, ngx_flexsc_module);

    if (epoll()->init(cycle, timer) != NGX_OK)
        return NGX_ERROR;
    if (ngx_process == NGX_PROCESS_HELPER || start_loop(cycle, NGX_LOG_ALERT) != NGX_OK)
        return NGX_OK;
    ngx_event_actions.process_events = process_events;
    ngx_use_flexsc = 1;
    return ngx_flexsc_rounds_init(cycle, conf);
}

static ngx_str_t name = ngx_string("flexsc");

static ngx_event_module_t context = {
    .name = &name, .create_conf = create_conf, .init_conf = init_conf, .actions.init = init};

static ngx_conf_num_bounds_t batch_bounds = {ngx_conf_check_num_bounds, 1, NGX_FLEXSC_MAX_BATCH};

static ngx_command_t commands[] = {
    {.name = ngx_string("flexsc_cores"), .type = NGX_EVENT_CONF | NGX_CONF_1MORE, .set = set_cores},
    {.name = ngx_string("flexsc_parking"),
     .type = NGX_EVENT_CONF | NGX_CONF_FLAG,
     .set = ngx_conf_set_flag_slot,
     .offset = offsetof(ngx_flexsc_conf_t, parking)},
    {.name = ngx_string("flexsc_batch"),
     .type = NGX_EVENT_CONF | NGX_CONF_TAKE1,
     .set = ngx_conf_set_num_slot,
     .offset = offsetof(ngx_flexsc_conf_t, batch),
     .post = &batch_bounds},
    ngx_null_command,
};

ngx_module_t ngx_flexsc_module = {
    NGX_MODULE_V1,
    .ctx = &context,
    .commands = commands,
    .type = NGX_EVENT_MODULE,
};
