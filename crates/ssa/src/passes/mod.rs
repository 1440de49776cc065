//! The passes that change a function. `pipeline.rs` lists them in the order in which they run.

mod close_loops;
mod extremes;
mod inline;
mod promote;
mod reducible;
mod rows;
mod simplify;
mod spaces;

pub use close_loops::close_loops;
pub use extremes::relax_extremes;
pub use inline::copy_callee;
pub(crate) use inline::inline_calls;
pub use promote::promote_variables;
pub use reducible::make_reducible;
pub(crate) use rows::exchange_rows;
pub use simplify::{remove_dead_code, simplify};
pub use spaces::infer_spaces;
