//! Every form of the differential test, against the answers recorded from NVIDIA's driver.

use std::process::Command;

use cuvee_difftest::recording::Digests;
use cuvee_difftest::{Runner, forms};

use crate::*;

#[test]
fn every_instruction_gives_nvidias_answers_in_scalar_code() -> Outcome {
    replay_with_vectors("never")
}

#[test]
fn every_instruction_gives_nvidias_answers_in_vector_code() -> Outcome {
    replay_with_vectors("always")
}

/// The setting comes from the environment, which other tests share. So the test runs itself again in a new process.
fn replay_with_vectors(setting: &str) -> Outcome {
    const NAME: &str = "CUVEE_SOFT_VECTORS";
    if std::env::var(NAME).is_ok_and(|value| value == setting) {
        return replay();
    }
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let output = Command::new(std::env::current_exe()?).args(["--exact", &test]).env(NAME, setting).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    Ok(())
}

fn replay() -> Outcome {
    let (forms, digests, driver) = (forms(), Digests::committed(), Driver::open(&library())?);
    let replay = |share: usize, shares: usize| {
        let mut runner = Runner::new(driver).unwrap();
        let failures = forms.iter().skip(share).step_by(shares).filter_map(|form| {
            let error = runner.run(form).and_then(|answers| digests.check(form, &answers)).err()?;
            Some(format!("{}: {error}", form.name))
        });
        failures.collect::<Vec<_>>()
    };
    let shares = std::thread::available_parallelism()?.get().min(8);
    let failures: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..shares).map(|share| scope.spawn(move || replay(share, shares))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{} of {} forms fail:\n{}", failures.len(), forms.len(), failures.join("\n"));
    Ok(())
}

/// The recorded operands miss this edge. The expected value is an H200's.
#[test]
fn narrowing_with_ftz_flushes_a_number_that_would_round_up_to_a_normal_one() -> Outcome {
    let rig = Rig::any(
        ".version 8.0\n.target sm_80\n.address_size 64
         .entry narrow(.param .u64 place) {
             .reg .b64 p, wide; .reg .b32 small;
             ld.param.u64 p, [place]; ld.f64 wide, [p]; cvt.rn.ftz.f32.f64 small, wide; st.f32 [p], small; ret;
         }",
    );
    let place = rig.upload(&[0xb80f_ffff_e000_0000_u64])?;
    rig.run("narrow", single(0), &[place])?;
    assert_eq!(rig.word(place), 0x8000_0000);
    Ok(())
}
