//! Any text gives a module, or an error that points into the text. A rewritten module keeps its lines. Every pass of the
//! middle end leaves valid SSA.

#![no_main]

use cuvee_ssa::Program;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let lowered = cuvee_ptx::syntax::parse(&text).and_then(|module| {
        if let Some(rewritten) = cuvee_ptx::remap::rewrite(&text, |_| Some(512))? {
            assert_eq!(rewritten.matches('\n').count(), text.matches('\n').count());
        }
        cuvee_ptx::lower(&module)
    });
    for (module, kernel) in lowered.iter().flat_map(|module| module.kernels.iter().take(2).map(move |it| (module, it))) {
        assert_eq!(module.unsupported(kernel).first().map(|it| it.position), kernel.refusal.as_ref().map(|it| it.position));
        for optimize in [false, true] {
            match Program::build(module, kernel, cuvee_ssa::Options { optimize, verify: true }) {
                Err(error @ cuvee_ssa::Error::Broken { .. }) => panic!("{error}"),
                outcome => _ = outcome.map(|program| program.to_string()),
            }
        }
    }
    if let Err(error) = lowered {
        let line = text.split('\n').nth(error.position.line as usize - 1).expect("the error's line is in the text");
        assert!((1..=line.len() + 1).contains(&(error.position.column as usize)), "{error}");
    }
});
