/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_FLEXSC_TRACE_H
#define _KERNEL_FLEXSC_TRACE_H

#include "context.h"

#include <trace/events/flexsc.h>

#endif
