// SPDX-License-Identifier: MIT
#include "launch.h"

int main(int argc, char **argv)
{
    return launch("flexsc-threads", "Runs a threaded program on FlexSC.", argc, argv);
}
