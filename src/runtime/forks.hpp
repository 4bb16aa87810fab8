// A fork copies only its own thread, so a lock that another thread holds stays held in the child.
// Any code may take one: throwing an exception takes the loader's, which dlopen needs too.
#pragma once

namespace sailfin::impl {

/// Forks wait until no thread has one. For the library's own threads; it does not nest.
class ForksWait {
 public:
  ForksWait();
  ForksWait(const ForksWait&) = delete;
  ForksWait& operator=(const ForksWait&) = delete;
  ~ForksWait();
};

/// Lifts any ForksWait of this thread's, for a scope that only blocks.
class ForksPass {
 public:
  ForksPass();
  ForksPass(const ForksPass&) = delete;
  ForksPass& operator=(const ForksPass&) = delete;
  ~ForksPass();

 private:
  bool was_holding_;
};

}  // namespace sailfin::impl
