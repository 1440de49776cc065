//! Takes one workload's samples, with its columns in turn, so that drift in the machine reaches all of them alike.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuvee_client::{result_of, vk};

use crate::report::{Cell, Column, Row, Summary, Target, Unit};
use crate::rig::{Rig, Subject, guarded};
use crate::trial::{Output, Prepared, Trial};

/// A column repeats its work for this long before the next one takes over.
const TURN: Duration = Duration::from_millis(3);
const MIN_ROUNDS: usize = 21;
/// Further rounds run until a workload has taken this long.
const BUDGET: Duration = Duration::from_millis(450);

struct Contender {
    column: Column,
    trial: Box<dyn Trial>,
    /// How long its last run took.
    last: Duration,
    samples: Vec<f64>,
    /// The median of each turn.
    turns: Vec<f64>,
    error: Option<anyhow::Error>,
}

impl Contender {
    fn attempt(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) {
        if self.error.is_none() {
            self.error = guarded(|| action(self)).err();
        }
    }

    fn run(&mut self) -> Result<f64> {
        let start = Instant::now();
        let sample = self.trial.sample()?;
        self.last = start.elapsed();
        Ok(sample)
    }

    fn take_turn(&mut self) -> Result<()> {
        // The first run after another column's pays for a switch of GPU contexts, which only a long run can absorb.
        if self.last < 5 * TURN {
            self.run()?;
        }
        let (start, first) = (Instant::now(), self.samples.len());
        loop {
            let sample = self.run()?;
            self.samples.push(sample);
            if start.elapsed() >= TURN {
                self.turns.extend(Summary::of(self.samples[first..].to_vec()).map(|turn| turn.median));
                return Ok(());
            }
        }
    }
}

/// Compares each column's output with the first that there is.
#[derive(Default)]
struct Comparison {
    first: Option<(Column, Output)>,
    outputs: usize,
}

impl Comparison {
    fn add(&mut self, column: Column, output: Option<Output>) -> Result<()> {
        let Some(output) = output else { return Ok(()) };
        self.outputs += 1;
        let Some((reference, first)) = &self.first else {
            self.first = Some((column, output));
            return Ok(());
        };
        first.agreement.check(&first.words, &output.words).with_context(|| format!("its output is not {reference}'s"))
    }
}

pub fn row(
    name: &str,
    description: &str,
    prepare: &dyn Fn(Subject<'_>) -> Prepared,
    targets: &[Target],
    rig: &mut Rig,
) -> Row {
    let (mut cells, mut rounds) = (BTreeMap::new(), BTreeMap::new());
    let mut contenders = Vec::new();
    let mut errors = Vec::new();
    let mut comparison = Comparison::default();
    // A translation is judged by what another compiler makes of the kernel, not the other way round.
    let mut subjects: Vec<_> = rig.subjects().collect();
    subjects.sort_by_key(|subject| subject.column() == Column::Shader);
    for subject in subjects {
        let column = subject.column();
        match guarded(|| prepare(subject)) {
            Ok(Some(mut trial)) => {
                let error = comparison.add(column, trial.take_output()).err();
                contenders.push(Contender {
                    column,
                    trial,
                    last: Duration::ZERO,
                    samples: Vec::new(),
                    turns: Vec::new(),
                    error,
                });
            }
            Ok(None) => {}
            Err(error) => errors.push((column, error)),
        }
    }

    // Early runs compile kernels, build graphs and grow command pools.
    for contender in &mut contenders {
        contender.attempt(|it| it.run().and_then(|_| it.run()).map(drop));
    }
    let start = Instant::now();
    let mut round = 0;
    while contenders.iter().any(|it| it.error.is_none()) && (round < MIN_ROUNDS || start.elapsed() < BUDGET) {
        for index in order(contenders.len(), round) {
            contenders[index].attempt(Contender::take_turn);
        }
        round += 1;
    }

    for mut contender in contenders {
        contender.attempt(|it| it.trial.verify());
        if let Some(error) = contender.error {
            // The device may still be using the trial's objects.
            std::mem::forget(contender.trial);
            errors.push((contender.column, error));
        } else {
            rounds.insert(contender.column, contender.turns);
            cells.extend(Summary::of(contender.samples).map(|summary| (contender.column, Cell::Measured(summary))));
        }
    }
    for (column, error) in errors {
        if matches!(result_of(&error), Some(vk::Result::ERROR_DEVICE_LOST | vk::Result::TIMEOUT)) {
            rig.reopen(column);
        }
        cells.insert(column, Cell::Failed { error: format!("{error:#}") });
    }
    let row = Row::new(name, description, Unit::Seconds, cells).judged_by(targets, &rounds);
    Row { uncompared: comparison.outputs == 1, ..row }
}

/// Each round starts one column further on, and every other round runs backwards, so none always follows another.
pub fn order(count: usize, round: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |place| (round / 2 + if round.is_multiple_of(2) { place } else { count - 1 - place }) % count)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_column_takes_every_place_equally_often() {
        let mut visits = [[0; 5]; 5];
        for round in 0..10 {
            super::order(5, round).enumerate().for_each(|(place, column)| visits[column][place] += 1);
        }
        assert_eq!(visits, [[2; 5]; 5]);
    }
}
