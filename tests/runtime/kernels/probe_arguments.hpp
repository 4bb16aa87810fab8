// What the host passes to every kernel of this folder.
#pragma once

namespace sf {

struct ProbeArguments {
  const unsigned* in;
  unsigned* out;
};

}  // namespace sf
