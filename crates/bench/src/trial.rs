//! A workload as it is prepared for one column: what `workloads` makes and `measure` samples.

use anyhow::Result;
use cuvee_workloads::Agreement;

pub trait Trial {
    /// Does the work once, and returns the seconds that count.
    fn sample(&mut self) -> Result<f64>;

    /// What its first run computed, if only another column can tell whether that is right.
    fn take_output(&mut self) -> Option<Output> {
        None
    }

    /// Checks the results of all the runs so far. Work that is only recorded has none.
    fn verify(&self) -> Result<()> {
        Ok(())
    }
}

pub struct Output {
    pub words: Vec<u32>,
    pub agreement: Agreement,
}

impl<F: FnMut() -> Result<f64>> Trial for F {
    fn sample(&mut self) -> Result<f64> {
        self()
    }
}

/// `None` where the workload does not apply to a column.
pub type Prepared = Result<Option<Box<dyn Trial>>>;

pub fn ready(trial: impl Trial + 'static) -> Prepared {
    Ok(Some(Box::new(trial)))
}
