// Layer 4: PHP's start-up, and the entry points of the engine and of a worker's interpreter.
#ifndef RAPIRA_ENGINE_H
#define RAPIRA_ENGINE_H

#include "mode.h"

#pragma GCC visibility push(hidden)

// engine_module.c
bool start_php(char *binary);

#pragma GCC visibility pop

#endif
