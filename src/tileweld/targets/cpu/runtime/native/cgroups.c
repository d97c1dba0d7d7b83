/* The limits that Linux control groups, of version 1 or 2, put on this process. cgroups.py is its twin. */
#define _GNU_SOURCE
#include "runtime.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The number at a position on the first line that starts with the key. 0 if there is none, as for "max". */
TW_COLD
static int64_t number_in(const char *mount, const char *group, const char *name, const char *key, int position) {
    char text[PATH_MAX];
    if (snprintf(text, sizeof text, TW_ROOT "/sys/fs/cgroup%s%s/%s", mount, group, name) >= PATH_MAX) return 0;
    FILE *file = fopen(text, "re");
    if (!file) return 0;
    int64_t number = 0;
    while (fgets(text, sizeof text, file)) {
        if (strncmp(text, key, strlen(key))) continue;
        for (char *rest = text + strlen(key); position-- >= 0;) number = strtoll(rest, &rest, 10);
        break;
    }
    fclose(file);
    return number;
}

/* A limit that is not positive is none. */
static int64_t within(int64_t most, int64_t limit) { return limit > 0 && limit < most ? limit : most; }

TW_COLD static int64_t cores_of(const char *group, int64_t most) {
    int64_t quota = number_in("", group, "cpu.max", "", 0), period = number_in("", group, "cpu.max", "", 1);
    if (quota <= 0) {
        quota = number_in("/cpu", group, "cpu.cfs_quota_us", "", 0);
        period = number_in("/cpu", group, "cpu.cfs_period_us", "", 0);
    }
    return quota <= 0 || period <= 0 ? most : within(most, quota < period ? 1 : quota / period);
}

TW_COLD static int64_t bytes_of(const char *group, int64_t most) {
    most = within(most, number_in("", group, "memory.max", "", 0));
    most = within(most, number_in("/memory", group, "memory.limit_in_bytes", "", 0));
    /* Version 1 also tells of ancestors that are out of sight. */
    return within(most, number_in("/memory", group, "memory.stat", "hierarchical_memory_limit ", 0));
}

/* Looks at the process's groups and their ancestors. A container sees its own group as the last of them, the root. */
TW_COLD
static int64_t tightest(const char *controller, int64_t (*lower)(const char *group, int64_t most), int64_t most) {
    FILE *file = fopen(TW_ROOT "/proc/self/cgroup", "re");
    if (!file) return most;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL, *rest;
        if (!group) continue;
        *group++ = 0;
        group[strcspn(group, "\n")] = 0;
        bool applies = !*controllers;
        for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
            applies |= !strcmp(name, controller);
        for (char *end = group + strlen(group); applies && end; end = strrchr(group, '/')) {
            *end = 0;
            most = lower(group, most);
        }
    }
    fclose(file);
    return most;
}

int64_t tw_within_quotas(int64_t cores) { return tightest("cpu", cores_of, cores); }

int64_t tw_memory_bytes(void) { return tightest("memory", bytes_of, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)); }
