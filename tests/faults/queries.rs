//! Copies of a query's results that were recorded before anything showed that the query would span a launch.

use anyhow::{Result, ensure};
use cuvee_client::vk::{self, QueryResultFlags as Flags};
use cuvee_client::{Api, Buffer, Commands, Device, DeviceOptions, Owned, Place};

use crate::fake::Machine;
use crate::reporter::Reporter;
use crate::rig::{self, MESSAGES, Rig};

crate::tests! {
    an_early_copy_that_does_not_wait_gets_the_whole_count_on_softcuda = without_waiting: Machine::SOFT,
    an_early_copy_that_does_not_wait_gets_the_whole_count_on_a_gpu = without_waiting: Machine::GPU,
    a_copy_that_is_older_than_the_first_kernel_gets_the_whole_count: Machine::SOFT,
    an_early_copy_leaves_an_unavailable_result_alone: Machine::SOFT,
}

const UNWRITTEN: u32 = 999;

/// A query that counts compute invocations, and a word for its result.
pub struct Invocations {
    pub pool: Owned<vk::QueryPool>,
    pub result: Buffer,
}

impl Invocations {
    pub fn new(device: &Device) -> Result<Self> {
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::PIPELINE_STATISTICS)
            .pipeline_statistics(vk::QueryPipelineStatisticFlags::COMPUTE_SHADER_INVOCATIONS)
            .query_count(1);
        // SAFETY: the callers' devices have pipeline statistics.
        let pool = device.own("vkCreateQueryPool", || unsafe { device.create_query_pool(&info, None) })?;
        Ok(Self { pool, result: device.buffer_from(&[UNWRITTEN], Place::Host)? })
    }

    /// Counts 3 invocations before a launch and 4 after it, and waits.
    pub fn count_around_a_launch(&self, rig: &Rig) -> Result<()> {
        let (device, reporter) = (&rig.device, Reporter::new(&rig.device, 1)?);
        // SAFETY: the pool has this query, which is reset before it begins.
        device.run(|commands| unsafe {
            device.cmd_reset_query_pool(commands.handle(), *self.pool, 0, 1);
            device.cmd_begin_query(commands.handle(), *self.pool, 0, Default::default());
            // lavapipe 22 crashes on a query that begins after constants have been pushed for all stages.
            reporter.prepare(commands, 0, &[0; 32]);
            commands.dispatch(3);
            rig.cells.chain(commands, &rig.copy, 0..1);
            commands.dispatch(4);
            device.cmd_end_query(commands.handle(), *self.pool, 0);
        })?;
        rig.cells.expect(1)
    }

    pub fn expect_whole_count(&self) -> Result<()> {
        let (count, errors) = (self.result.read::<u32>()?[0], MESSAGES.take().into_iter().filter(|it| it.is_error()));
        let errors: Vec<_> = errors.map(|message| message.text).collect();
        ensure!(count == 7 && errors.is_empty(), "the count is {count} of 7, with the errors {errors:?}");
        Ok(())
    }

    fn record_copy(&self, flags: Flags) -> Result<Commands> {
        let device = self.pool.device();
        // SAFETY: the buffer has room for the one query's one word.
        device.record(|commands| unsafe {
            device.cmd_copy_query_pool_results(commands.handle(), *self.pool, 0, 1, self.result.handle(), 0, 4, flags);
        })
    }
}

fn open() -> Result<Device> {
    let features = vk::PhysicalDeviceFeatures::default().pipeline_statistics_query(true);
    rig::adapter()?.open(&DeviceOptions { features, ..DeviceOptions::new(Api::Nv) })
}

pub fn without_waiting() -> Result<()> {
    let rig = Rig::of(open()?)?;
    let invocations = Invocations::new(&rig.device)?;
    let copy = invocations.record_copy(Flags::empty())?;
    invocations.count_around_a_launch(&rig)?;
    rig.device.queue().execute(&copy)?;
    invocations.expect_whole_count()
}

fn a_copy_that_is_older_than_the_first_kernel_gets_the_whole_count() -> Result<()> {
    let device = open()?;
    let invocations = Invocations::new(&device)?;
    let copy = invocations.record_copy(Flags::WAIT)?;
    invocations.count_around_a_launch(&Rig::of(device.clone())?)?;
    device.queue().execute(&copy)?;
    invocations.expect_whole_count()
}

/// A program whose queries never span a launch must not pay for the tests above with a wrong result.
fn an_early_copy_leaves_an_unavailable_result_alone() -> Result<()> {
    let rig = Rig::of(open()?)?;
    let invocations = Invocations::new(&rig.device)?;
    let (copy, pool) = (invocations.record_copy(Flags::empty())?, *invocations.pool);
    // SAFETY: the pool has this query.
    let reset = |commands: &Commands| unsafe { rig.device.cmd_reset_query_pool(commands.handle(), pool, 0, 1) };
    rig.device.run(reset)?;
    rig.device.queue().execute(&copy)?;
    let result = invocations.result.read::<u32>()?;
    ensure!(result == [UNWRITTEN], "{result:?} was written for a query that has no result");
    Ok(())
}
