//! Which values are best kept as floats, for a target that has two kinds of register or wants types.

use cranelift_entity::{EntityRef, SecondaryMap};

use super::reachable_blocks;
use crate::{Function, Op, Unary, Value, Width};

/// Values that are copied to each other form a group, and the instructions that make and use them vote for it.
pub fn floats(function: &Function) -> SecondaryMap<Value, bool> {
    let mut groups: Vec<_> = function.values().collect();
    let mut votes = vec![0i64; groups.len()];
    let mut unite = |a: Value, b: Value| {
        if function.as_constant(b).is_none() {
            let (a, b) = (leader(&mut groups, a), leader(&mut groups, b));
            groups[a.index()] = b;
        }
    };
    for block in reachable_blocks(function) {
        for edge in function.blocks[block].end.edges() {
            function.blocks[edge.to].parameters.iter().zip(&edge.arguments).for_each(|(&a, &b)| unite(a, b));
        }
        for inst in function.insts_of(block) {
            let (mut read, mut written) = (&inst.arguments[..], &inst.results[..]);
            let (reads_floats, writes_floats) = match inst.op {
                Op::Select => {
                    read[1..].iter().for_each(|&choice| unite(written[0], choice));
                    continue;
                }
                Op::Float(..) | Op::FloatCompare { .. } | Op::Unary(Unary::Promote | Unary::Demote) => (true, true),
                Op::Unary(Unary::FloatToInteger { .. }) => (true, false),
                Op::Unary(Unary::IntegerToFloat { .. }) => (false, true),
                Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } => (false, false),
                Op::Load(..) | Op::Store(..) | Op::Atomic(..) => {
                    (read, written) = (&read[..1], &[]);
                    (false, false)
                }
                _ => continue,
            };
            for (values, are_floats) in [(read, reads_floats), (written, writes_floats)] {
                values.iter().for_each(|value| votes[value.index()] += if are_floats { 1 } else { -1 });
            }
        }
    }
    let mut totals = vec![0; groups.len()];
    function.values().for_each(|value| totals[leader(&mut groups, value).index()] += votes[value.index()]);
    let mut floats = SecondaryMap::new();
    for value in function.values().filter(|&value| function.width(value) != Width::Pred) {
        floats[value] = totals[leader(&mut groups, value).index()] > 0;
    }
    floats
}

fn leader(groups: &mut [Value], mut value: Value) -> Value {
    while groups[value.index()] != value {
        groups[value.index()] = groups[groups[value.index()].index()];
        value = groups[value.index()];
    }
    value
}
