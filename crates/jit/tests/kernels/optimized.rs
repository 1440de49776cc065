//! Random programs give the same results in unoptimised scalar code as in optimised scalar and vector code.

use cuvee_jit::{Options, Vectors};

use crate::generator::{BLOCKS, THREADS, program, seeds, words};
use crate::rig::Rig;

fn check(seed: u64) {
    let ptx = program(seed, true);
    let run = |options| {
        Rig::with(&ptx, options)
            .launch("k", BLOCKS, THREADS, words())
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}\n{ptx}"))
    };
    let expected = run(Options::default().unoptimized());
    for vectors in [Vectors::Never, Vectors::WherePaying, Vectors::Always] {
        let words = run(Options::default().with_vectors(vectors));
        let wrong = words.iter().zip(&expected).position(|(word, expected)| word != expected);
        assert_eq!(wrong, None, "seed {seed} with {vectors:?} differs at this word:\n{ptx}");
    }
}

#[test]
fn optimised_code_agrees_with_unoptimised_code() {
    seeds(40).for_each(check);
}
