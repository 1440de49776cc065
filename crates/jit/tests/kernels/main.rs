//! Whole kernels, run through the crate's public interface. Single instructions are in the differential test.

mod checker;
mod compiled;
mod faults;
mod generator;
mod language;
mod optimized;
mod progress;
mod random;
mod rig;
mod text;
mod warps;
