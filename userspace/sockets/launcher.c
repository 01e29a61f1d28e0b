// SPDX-License-Identifier: MIT
#include "launch.h"

int main(int argc, char **argv)
{
    return launch("flexsc-sockets", "Runs a program on exposed sockets.", argc, argv);
}
