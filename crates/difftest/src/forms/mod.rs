//! The list of forms, with one file for each family of instructions.

mod approximate;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod matrix;
mod memory;
mod video;
mod warp;

use crate::float::Type;
use crate::form::Form;

const INTEGERS: [Type; 6] = ["u16", "s16", "u32", "s32", "u64", "s64"];
const BITS: [Type; 3] = ["b16", "b32", "b64"];
const ROUNDINGS: [&str; 4] = [".rn", ".rz", ".rm", ".rp"];
const FTZ: [&str; 2] = ["", ".ftz"];
const SAT: [&str; 2] = ["", ".sat"];

/// Every form. No two have the same name.
pub fn all() -> Vec<Form> {
    let families = [
        integer::add,
        float::add,
        approximate::add,
        compare::add,
        convert::add,
        video::add,
        memory::add,
        warp::add,
        control::add,
        matrix::add,
    ];
    let mut forms = Vec::new();
    families.iter().for_each(|add| add(&mut forms));
    forms
}

#[cfg(test)]
#[test]
fn names_are_unique() {
    let mut names = std::collections::HashSet::new();
    for form in all() {
        assert!(names.insert(form.name.clone()), "{}", form.name);
    }
}
