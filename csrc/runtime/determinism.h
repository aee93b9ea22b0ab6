#pragma once

#include <string>

namespace tile {

// Throws under torch.use_deterministic_algorithms(True), or warns if that says `warn_only`. `what`
// is the subject of the sentence.
void alert_nondeterministic(const std::string& what);

// Such warnings go to standard error unless this is set.
void set_determinism_warner(void (*warn)(const std::string& message));

}  // namespace tile
