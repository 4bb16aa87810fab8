// The run command: starts a program on the drop-in for cuDNN and MIOpen.
#pragma once

#include <span>

namespace sailfin::cli {

/// The words of `sailfin run`'s program, which no parser of flags may touch; none for another
/// command.
std::span<char*> program_in(std::span<char*> arguments);

/// Returns the program's exit status, or ends by its signal. A null follows `program`.
int run_program(std::span<char*> program, bool reports);

}  // namespace sailfin::cli
