//! Describes LeNet-5 and VGG-Small, the built-in models that have no shortcuts.

use super::{Layer, Network, Window};

const HALVE: Layer = Layer::MaxPool(Window { size: 2, stride: 2, padding: 0 });

fn convolution(number: usize, channels: [i64; 2], size: i64) -> impl Iterator<Item = Layer> {
    let paths = [format!("conv{number}"), format!("bn{number}")];
    Layer::normed_conv(paths, channels, size, 1).into_iter().chain([Layer::Relu])
}

/// Returns LeNet-5 with padding, so that any size of image fits, and with the BatchNorm that
/// unscaled quantization levels need.
pub fn lenet5(size: i64, classes: i64) -> Network {
    let mut layers = Vec::new();
    for (number, channels) in [(1, [3, 6]), (2, [6, 16])] {
        layers.extend(convolution(number, channels, 5).chain([HALVE]));
    }
    layers.push(Layer::Flatten);
    for linear in [Layer::linear("fc1", 16 * (size / 4).pow(2), 120), Layer::linear("fc2", 120, 84)]
    {
        layers.extend([Layer::Linear(linear), Layer::Relu]);
    }
    Network::new(layers, Layer::linear("fc", 84, classes))
}

pub fn vgg_small(size: i64, classes: i64) -> Network {
    let mut layers = Vec::new();
    for (number, &channels) in (1..).zip([3, 128, 128, 256, 256, 512, 512].array_windows()) {
        layers.extend(convolution(number, channels, 3).chain((number % 2 == 0).then_some(HALVE)));
    }
    layers.push(Layer::Flatten);
    Network::new(layers, Layer::linear("fc", 512 * (size / 8).pow(2), classes))
}
