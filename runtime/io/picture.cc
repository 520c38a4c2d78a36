#include "doppio/runtime/io/picture.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "doppio/runtime/io/output_file.h"

namespace doppio::io {
namespace {

constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";
constexpr std::string_view kPngMagic = "\x89PNG";
constexpr int64_t kColours = 3;

const unsigned char* UnsignedBytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

Tensor BlankPicture(int64_t height, int64_t width, int64_t channels = kColours) {
  constexpr int64_t kMostPixels = 1 << 27;
  Require(height * width <= kMostPixels, "it has ", width, " by ", height,
          " pixels, and the limit is ", kMostPixels, " in all");
  return Tensor({DType::kUInt8, {height, width, channels}});
}

// `exif` is a JPEG, or the data of one's EXIF segment.
Tensor Upright(const Tensor& pixels, std::string_view exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(UnsignedBytes(exif), exif.size()), exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return pixels;
  const int code = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));

  TensorSpec spec = pixels.spec();
  Strides strides = pixels.strides();
  if (code >= 5 && code <= 8) {
    std::swap(spec.shape[0], spec.shape[1]);
    std::swap(strides[0], strides[1]);
  }
  const std::array is_reversed = {code == 3 || code == 4 || code == 7 || code == 8,
                                  code == 2 || code == 3 || code == 6 || code == 7};
  int64_t offset = 0;
  for (int d = 0; d < 2; ++d) {
    if (!is_reversed[d]) continue;
    offset += (spec.shape[d] - 1) * strides[d];
    strides[d] = -strides[d];
  }
  return pixels.View(spec, strides, offset).Contiguous();
}

// Such a JPEG holds what each ink leaves of the light.
Tensor ColoursOfInks(const Tensor& inks) {
  Tensor pixels = BlankPicture(inks.shape()[0], inks.shape()[1]);
  const auto* from = inks.data<uint8_t>();
  auto* to = pixels.data<uint8_t>();
  for (const uint8_t* end = from + inks.size(); from != end; from += 4) {
    for (int c = 0; c < kColours; ++c) *to++ = (from[c] * from[3] + 127) / 255;
  }
  return pixels;
}

Tensor DecodeJpeg(std::string_view bytes) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    Require(status == 0, "the JPEG is damaged or cut short: ", tjGetErrorStr2(decoder.get()));
  };
  int width = 0;
  int height = 0;
  int sampling = 0;
  int space = 0;
  const int status = tjDecompressHeader3(decoder.get(), UnsignedBytes(bytes), bytes.size(), &width,
                                         &height, &sampling, &space);
  // An unusual sampling fails that call, and decodes all the same.
  if (width <= 0 || height <= 0) check(status == 0 ? -1 : status);
  const bool has_inks = space == TJCS_CMYK || space == TJCS_YCCK;
  const Tensor pixels = BlankPicture(height, width, has_inks ? 4 : kColours);
  check(tjDecompress2(decoder.get(), UnsignedBytes(bytes), bytes.size(), pixels.data<uint8_t>(),
                      width, 0, height, has_inks ? TJPF_CMYK : TJPF_RGB,
                      TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS));
  return Upright(has_inks ? ColoursOfInks(pixels) : pixels, bytes);
}

// libpng's simpler interface would correct gamma, and blend alpha into the colours.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes) : rest_(bytes) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Tensor Decode() {
    png_set_read_fn(png_, &rest_, Read);
    png_read_info(png_, info_);
    const Tensor pixels =
        BlankPicture(png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    std::vector<png_bytep> rows(pixels.shape()[0]);
    for (int64_t row = 0; row < std::ssize(rows); ++row)
      rows[row] = pixels.data<uint8_t>() + row * pixels.strides()[0];
    png_read_image(png_, rows.data());
    png_read_end(png_, info_);

    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &size, &exif);
    return size == 0 ? pixels
                     : Upright(pixels, std::string("Exif\0\0", 6).append(exif, exif + size));
  }

 private:
  [[noreturn]] static void Refuse(png_structp /*png*/, const char* cause) {
    Fail("the PNG is damaged: ", cause);
  }

  static void Read(png_structp png, png_bytep to, size_t bytes) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    Require(bytes <= rest.size(), "the PNG is cut short");
    std::copy_n(rest.begin(), bytes, to);
    rest.remove_prefix(bytes);
  }

  std::string_view rest_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, Refuse,
                                            [](png_structp, const char*) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

bool IsPicture(const std::filesystem::path& path, std::string_view head) {
  const Strings extensions = {".jpg", ".jpeg", ".png",  ".webp", ".gif",
                              ".bmp", ".heic", ".avif", ".tif",  ".tiff"};
  return head.starts_with(kJpegMagic) || head.starts_with(kPngMagic) ||
         std::ranges::count(extensions, ExtensionOf(path)) > 0;
}

Tensor ReadPicture(InputFile& file) {
  constexpr size_t kLargestPicture = 512 << 20;
  if (file.head().starts_with(kJpegMagic)) return DecodeJpeg(ReadRest(file, kLargestPicture));
  if (file.head().starts_with(kPngMagic))
    return PngDecoder(ReadRest(file, kLargestPicture)).Decode();
  RefuseOtherFormats(file.head(), "a picture");
  Fail(file.head().empty() ? "it is empty" : "it is neither a JPEG nor a PNG; convert it to one");
}

std::string EncodePng(const Tensor& pixels) {
  Shape shape = pixels.shape();
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() == 2) shape.push_back(1);
  Require(
      pixels.dtype() == DType::kUInt8 && shape.size() == 3 && shape[2] <= 4 && pixels.size() > 0 &&
          pixels.size() <= INT32_MAX,
      "a PNG holds uint8 [height, width] or [height, width, 1 to 4 channels], and the tensor is ",
      pixels.spec(), "; Cast or Transpose it in the net");
  constexpr std::array<png_uint_32, 4> kFormats = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                                   PNG_FORMAT_RGBA};
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = shape[0];
  image.width = shape[1];
  image.format = kFormats[shape[2] - 1];
  const Tensor host = pixels.To(kCpu).Contiguous();
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  const int is_written =
      png_image_write_to_memory(&image, bytes.data(), &size, 0, host.raw_data(), 0, nullptr);
  Require(is_written != 0, "cannot encode it: ", static_cast<const char*>(image.message));
  bytes.resize(size);
  return bytes;
}

}  // namespace doppio::io
