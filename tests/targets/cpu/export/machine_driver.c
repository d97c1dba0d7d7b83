/* Prints what an export finds out about the machine, and then which of the named features its CPU has. */
#include "library.h"

#include <stdio.h>

int main(int count, char **arguments) {
    const tw_machine machine = tw_this_machine(0);
    printf("%d %d %d %d", (int)machine.threads, (int)machine.l1, (int)machine.l2, (int)machine.l3);
    for (int i = 1; i < count; i++)
        if (tw_cpu_has(arguments[i])) printf(" %s", arguments[i]);
    return 0;
}
