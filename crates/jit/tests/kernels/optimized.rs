//! Random programs give the same results in unoptimised scalar code as in optimised scalar and vector code, and under
//! the checker.

use std::time::Duration;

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
    let plain = [Vectors::Never, Vectors::WherePaying, Vectors::Always].map(|it| Options::default().with_vectors(it));
    let checked = seed.is_multiple_of(4).then(|| plain[seed as usize / 4 % 3].with_checker(Duration::MAX));
    for options in plain.into_iter().chain(checked) {
        let words = run(options);
        let wrong = words.iter().zip(&expected).position(|(word, expected)| word != expected);
        assert_eq!(wrong, None, "seed {seed} with {options:?} differs at this word:\n{ptx}");
    }
}

#[test]
fn optimised_code_agrees_with_unoptimised_code() {
    seeds(40).for_each(check);
}
