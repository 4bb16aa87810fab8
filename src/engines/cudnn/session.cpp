#include "engines/cudnn/session.hpp"

#include <map>

namespace sailfin::impl::cudnn {

Session::Session(Gpu& gpu) : gpu_{gpu} {
  on_device([&] { api_.must(api_.create_handle, &handle_); });
}

Session& Session::of(Gpu& gpu) {
  static std::mutex mutex;
  static auto& sessions = *new std::map<const Gpu*, Session*>;
  const std::scoped_lock lock{mutex};
  Session*& session = sessions[&gpu];
  if (session == nullptr) session = new Session{gpu};
  return *session;
}

}  // namespace sailfin::impl::cudnn
