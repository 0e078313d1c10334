// Does as each line of its input says, for test_cpp_shared_memory.py, and answers with a line.
#include <iostream>

#include "holoserve.hpp"

int main(int, char** arguments) {
  holoserve::Client slm(arguments[1], std::stoi(arguments[2]));
  holoserve::Options streamed;
  streamed.wait = holoserve::Wait::accepted;
  std::size_t rows, columns;
  int seed;
  for (std::string order; std::cin >> order >> rows >> columns >> seed;) try {
      const holoserve::Shape shape{3, rows, columns};
      std::vector<std::uint8_t> bytes(shape.size());
      for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = static_cast<std::uint8_t>((at + seed) % 251);
      if (order == "unshared") slm.use_shared_memory(false);
      const auto receipt = order == "image"    ? slm.show_image(bytes.data(), shape)
                           : order == "stream" ? slm.show_levels(bytes.data(), shape, streamed)
                                               : slm.show_levels(bytes.data(), shape);
      std::cout << (slm.transport() == holoserve::Transport::socket ? "socket " : "shared ") << receipt.state << std::endl;
    } catch (const holoserve::Error& error) {
      std::cout << error.code << std::endl;
    }
}
