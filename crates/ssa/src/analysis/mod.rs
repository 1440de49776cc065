//! Facts about a function. Nothing here changes one, and nothing recurses as deep as its input.

mod dominators;
mod floats;
mod lockstep;
mod loops;
mod shape;
mod waits;

pub use dominators::{Dominators, reachable_blocks, reachable_insts};
pub use floats::floats;
pub use lockstep::{Lockstep, Turn};
pub use loops::{Loop, LoopId, Loops};
pub use shape::Shape;
pub use waits::{sources_of, waiting_loops};
