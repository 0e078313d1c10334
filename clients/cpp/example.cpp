// Streams an orange disc that circles in front of a blue wall, as an engine would: RGBA and depth, bottom row first.
#include <iostream>

#include "holoserve.hpp"

int main(int count, char** arguments) try {
  holoserve::Client slm(count > 1 ? arguments[1] : "tcp://127.0.0.1:5555");
  const holoserve::Shape shape{4, 270, 480};
  std::vector<std::uint8_t> colour(shape.size());
  std::vector<float> depth_mm(shape.rows * shape.columns);
  holoserve::Options options;
  options.depth = depth_mm.data();
  options.bottom_up = true;

  for (int frame = 0; frame < 10; ++frame) {
    const double centre_x = 240 + 90 * std::cos(frame / 5.0), centre_y = 135 + 70 * std::sin(frame / 5.0);
    for (std::size_t pixel = 0; pixel < depth_mm.size(); ++pixel) {
      const bool on_disc = std::hypot(pixel % shape.columns - centre_x, pixel / shape.columns - centre_y) < 40;
      const std::uint8_t disc[] = {255, 150, 20, 255}, wall[] = {30, 50, 120, 255};
      std::copy_n(on_disc ? disc : wall, 4, &colour[4 * pixel]);
      depth_mm[pixel] = on_disc ? 14 : 8;
    }
    const auto receipt = slm.show_image(colour.data(), shape, options);
    std::cout << "frame " << receipt.frame << " " << receipt.state << "\n";
  }
} catch (const holoserve::Error& error) {
  std::cerr << error.code << ": " << error.what() << "\n";
  return 1;
}
