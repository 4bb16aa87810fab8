/* What the two halves of the pretend GPU share. Both hold its lock for these. */
#pragma once

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "sailfin/sailfin.h"

static const uintptr_t mark = (uintptr_t)1 << 62;

static inline void* unmarked(const void* data) { return (void*)((uintptr_t)data & ~mark); }

static inline void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "pretend GPU: %s\n", what);
  abort();
}

/* Takes the lock for the rest of a block. */
#define LOCKED() __attribute__((cleanup(pretend_unlock))) const int locked = pretend_lock()
int pretend_lock(void);
void pretend_unlock(const int* locked);

/* ---- pretend_gpu.c ---- */

extern long pretend_gpu_was_reset;
void pretend_gpu_occupy(void* stream);
sailfin_status pretend_launch(sailfin_descriptor plan, int64_t count,
                              const sailfin_binding* bindings, void* workspace,
                              size_t workspace_bytes, void* stream);

/* ---- pretend_driver.c ---- */

/* For a call that is not allowed while another thread captures in the global mode. */
void pretend_unsafe_call(void);
void pretend_use(const void* data, void* stream);
void pretend_waited(void* stream);
/* Returns whether it has dealt with the call. */
int pretend_copy_pinned(void* to, const void* from, size_t bytes, void* stream);
void pretend_forget(sailfin_descriptor plan);
