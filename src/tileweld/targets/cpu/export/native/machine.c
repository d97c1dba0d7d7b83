/* The instructions, cores and caches that this process may use. They are the facts that the Python API tiles by. */
#define _GNU_SOURCE
#include "library.h"

#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CPUS = 8192, MOST_CACHES = 8, LINE_BYTES = MOST_CPUS / 2, MODEST_L3 = 32 << 20, MOST_L3_A_CPU = 12 << 20 };

#if defined(__x86_64__)
#include <cpuid.h>

bool tw_cpu_has(const char *feature) {
    enum { EAX, EBX, ECX, EDX, OSXSAVE = 1 << 27, YMM = 0x06, ZMM = 0xe6 };
    static const struct {
        const char *name;
        unsigned leaf, subleaf, word, bit, registers; /* the last are those that the system has to save */
    } known[] = {
        {"fma", 1, 0, ECX, 12, YMM},         {"f16c", 1, 0, ECX, 29, YMM},       {"avx2", 7, 0, EBX, 5, YMM},
        {"bmi2", 7, 0, EBX, 8, 0},           {"avx_vnni", 7, 1, EAX, 4, YMM},    {"avx512f", 7, 0, EBX, 16, ZMM},
        {"avx512dq", 7, 0, EBX, 17, ZMM},    {"avx512bw", 7, 0, EBX, 30, ZMM},   {"avx512vl", 7, 0, EBX, 31, ZMM},
        {"avx512_vnni", 7, 0, ECX, 11, ZMM}, {"avx512_bf16", 7, 1, EAX, 5, ZMM},
    };
    unsigned words[4], saved = 0;
    if (__get_cpuid(1, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) && words[ECX] & OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(feature, known[i].name))
            return __get_cpuid_count(known[i].leaf, known[i].subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) &&
                   words[known[i].word] >> known[i].bit & 1 && (saved & known[i].registers) == known[i].registers;
    return false;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

bool tw_cpu_has(const char *feature) {
    const unsigned long word = getauxval(AT_HWCAP);
    return !strcmp(feature, "asimd") ? word & HWCAP_ASIMD : !strcmp(feature, "asimddp") && word & HWCAP_ASIMDDP;
}
#else
bool tw_cpu_has(const char *feature) {
    (void)feature;
    return false;
}
#endif

/* The first line of a file, or an empty one. */
__attribute__((format(printf, 2, 3))) static const char *read_line(char line[LINE_BYTES], const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, LINE_BYTES, file)) line[0] = 0;
    if (file) fclose(file);
    return line;
}

/* The bits of a mask such as "00000000,000000ff". */
static int64_t count_cpus(const char *mask) {
    static const char digits[] = "0123456789abcdef";
    int64_t count = 0;
    for (const char *digit; *mask; mask++)
        if ((digit = strchr(digits, *mask))) count += __builtin_popcount((unsigned)(digit - digits));
    return count;
}

#define CPU TW_ROOT "/sys/devices/system/cpu/cpu%d/"
#define CACHE CPU "cache/index%d/"

static void read_caches(int cpu, tw_machine *machine) {
    int64_t *const levels[] = {&machine->l1, &machine->l2, &machine->l3}, sharers = 1;
    char line[LINE_BYTES];
    const int64_t threads = count_cpus(read_line(line, CPU "topology/thread_siblings", cpu));
    for (int index = 0; index < MOST_CACHES; index++) {
        const int64_t level = atoll(read_line(line, CACHE "level", cpu, index));
        const int64_t kilobytes = atoll(read_line(line, CACHE "size", cpu, index));
        if (level < 1 || level > 3 || kilobytes <= 0) continue;
        if (strstr(read_line(line, CACHE "type", cpu, index), "Instruction")) continue;
        *levels[level - 1] = kilobytes << 10;
        if (level == 3) { /* a virtual machine reports its host's */
            const int64_t cpus = count_cpus(read_line(line, CACHE "shared_cpu_map", cpu, index));
            const int64_t believed = cpus * MOST_L3_A_CPU > MODEST_L3 ? cpus * MOST_L3_A_CPU : MODEST_L3;
            if (machine->l3 > believed) machine->l3 = believed;
        }
        /* Many Arm cores share their second level with the rest of a cluster. */
        if (level == 2 && threads) sharers = count_cpus(read_line(line, CACHE "shared_cpu_map", cpu, index)) / threads;
    }
    if (machine->l3 < machine->l2) machine->l3 = machine->l2;
    if (sharers > 1) machine->l2 /= sharers;
    if (machine->l2 < machine->l1) machine->l2 = machine->l1;
}

tw_machine tw_this_machine(int64_t threads) {
    /* For virtual machines that hide their caches. Guessing low costs little; guessing high makes tiles thrash. */
    tw_machine machine = {threads, 32 << 10, 512 << 10, 8 << 20};
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    int64_t cores = 1;
    int first = 0;
    if (!sched_getaffinity(0, sizeof allowed, allowed)) {
        cores = CPU_COUNT_S(sizeof allowed, allowed);
        while (first < MOST_CPUS && !CPU_ISSET_S((size_t)first, sizeof allowed, allowed)) first++;
    }
    if (!threads) machine.threads = tw_within_quotas(cores < TW_MAX_THREADS ? cores : TW_MAX_THREADS);
    read_caches(first, &machine);
    return machine;
}
