// Sends levels as test_cpp_shared_memory.py says, a line at a time, and prints how they travelled.
#include <iostream>

#include "holoserve.hpp"

int main(int, char** arguments) {
  holoserve::Client slm(arguments[1], 2000);
  holoserve::Options options;
  std::string wait;
  for (int level; std::cin >> level >> wait;) {
    options.wait = wait == "accepted" ? holoserve::Wait::accepted : holoserve::Wait::presented;
    try {
      if (wait == "anew") slm = holoserve::Client(arguments[1], 2000);
      const auto shape = slm.shape();
      slm.show_levels(std::vector<std::uint8_t>(shape.size(), level).data(), shape, options);
      std::cout << (slm.transport() == holoserve::Transport::socket ? "socket" : "shared_memory") << std::endl;
    } catch (const holoserve::Error& error) {
      std::cout << error.code << std::endl;
    }
  }
}
