//! Whether a function lets the address of a writable variable out, so that a kernel which never names it could reach it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Function, Operand, Statement};

/// Instructions whose operands, apart from addresses, may end up in memory or in another function.
const GIVES_AWAY: [&str; 8] = ["st", "atom", "red", "call", "sust", "sured", "stmatrix", "wmma"];

/// `variables` are the writable ones that the function names. Whatever is computed from an address counts as one,
/// wherever in the function that happens, so the answer errs towards yes.
pub(super) fn lets_address_out<'a>(function: &Function<'a>, variables: Vec<&'a str>) -> bool {
    let mut leaves: FxHashSet<_> = function.signature.results.iter().map(|result| result.name).collect();
    let mut flows = FxHashMap::<&str, Vec<&Operand<'a>>>::default();
    for statement in function.body.iter().flatten() {
        let Statement::Instruction(instruction) = statement else { continue };
        let is_value = |operand: &&Operand<'a>| !matches!(operand, Operand::Address(_));
        match instruction.operands.split_first() {
            _ if GIVES_AWAY.contains(&instruction.opcode) => {
                instruction
                    .operands
                    .iter()
                    .filter(is_value)
                    .for_each(|it| it.names(&mut |name| _ = leaves.insert(name)));
            }
            // A comparison keeps nothing of an address.
            Some((result, sources)) if instruction.opcode != "setp" => {
                for source in sources.iter().filter(is_value) {
                    source.names(&mut |name| flows.entry(name).or_default().push(result));
                }
            }
            _ => {}
        }
    }
    let (mut pending, mut followed) = (variables, FxHashSet::default());
    while let Some(name) = pending.pop() {
        if leaves.contains(name) {
            return true;
        }
        for result in flows.remove(name).unwrap_or_default() {
            if followed.insert(std::ptr::from_ref(result)) {
                result.names(&mut |name| pending.push(name));
            }
        }
    }
    false
}
