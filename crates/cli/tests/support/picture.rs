//! Compares the demo's picture with the one in the manual.

use std::fs;
use std::io::Cursor;

use crate::support::Sandbox;

/// The demo checks its hits against the CPU itself. This adds that the shaders made a picture of them.
pub fn expect_documented_picture(sandbox: &Sandbox) {
    let drawn = thumbnail(&fs::read(sandbox.path("cuvee-demo.png")).unwrap());
    let documented = thumbnail(include_bytes!("../../../../docs/demo.png"));
    let worst = drawn.iter().zip(documented).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    assert!(worst < 5.0, "a cell is off by {worst} of 255");
}

/// The mean of each colour in each cell of a 16 by 8 grid.
fn thumbnail(png: &[u8]) -> Vec<f64> {
    let mut reader = png::Decoder::new(Cursor::new(png)).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    let width = reader.next_frame(&mut bytes).unwrap().width as usize;
    let side = width / 16;
    let mut means = vec![0.0; 16 * 8 * 3];
    for (index, &byte) in bytes.iter().enumerate() {
        let (x, y) = (index / 3 % width, index / 3 / width);
        means[(y / side * 16 + x / side) * 3 + index % 3] += f64::from(byte) / (side * side) as f64;
    }
    means
}
