//! Random binds and pushes around cuts. One model of Vulkan's rules is fed the program's calls, and another the calls
//! that each piece gets. Whatever is defined in the first must be the same in the second.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use cuvee_client::vk::{self, Handle, PipelineBindPoint as Point, ShaderStageFlags as Stages};
use cuvee_client::{Commands, Owned};
use parking_lot::Mutex;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::fake::{Machine, Words, journal};
use crate::rig::Rig;

crate::tests! {
    random_state_survives_cuts: Machine::SOFT,
}

/// Each layout has this many sets. A bit of its number says whether that set has a dynamic offset.
const SETS: usize = 3;
/// Numbers beyond `1 << SETS` are further layouts with the same definitions.
const LAYOUTS: usize = 2 << SETS;
/// The push constants have three parts, each of this many words.
const WORDS: u32 = 4;
/// The stages that have each part.
const RANGES: [Stages; 3] =
    [Stages::from_raw(Stages::VERTEX.as_raw() | Stages::COMPUTE.as_raw()), Stages::COMPUTE, Stages::FRAGMENT];

#[derive(Clone, Debug)]
enum Step {
    Bind { point: Point, layout: usize, first: usize, count: usize, choice: usize },
    Push { layout: usize, range: usize, first: u32, count: u32 },
    Launch,
    Check,
}

fn step() -> impl Strategy<Value = Step> {
    // Most layouts are compatible, or nearly every bind would disturb all the others.
    let layout = || prop_oneof![2 => select(vec![2, 2 + (1 << SETS), 6]), 1 => 0..LAYOUTS];
    let bind = (select(vec![Point::COMPUTE, Point::GRAPHICS]), layout(), 0..SETS, 1..=SETS, 0..4usize);
    let push = (layout(), 0..RANGES.len(), 0..WORDS, 1..=WORDS);
    prop_oneof![
        5 => bind.prop_map(|(point, layout, first, count, choice)| {
            Step::Bind { point, layout, first, count: count.min(SETS - first), choice }
        }),
        3 => push.prop_map(|(layout, range, first, count)| {
            Step::Push { layout, range, first, count: count.min(WORDS - first) }
        }),
        2 => Just(Step::Launch),
        2 => Just(Step::Check),
    ]
}

/// A command buffer's state, by the rules of pipeline layout compatibility.
#[derive(Clone, Debug, Default)]
struct Model {
    /// By bind point and number: the definitions of the layout's sets up to this one, the set, and its dynamic offset.
    sets: BTreeMap<(i32, usize), (usize, u64, Option<u32>)>,
    /// By offset: the stages and the value. All layouts have the same ranges.
    constants: BTreeMap<u32, (u32, u32)>,
}

impl Model {
    fn bind(&mut self, point: i32, layout: usize, first: usize, sets: &[u64], offsets: &[u32]) {
        let prefix = |number: usize| layout & ((2 << number) - 1);
        let mut offsets = offsets.iter().copied();
        for (number, &set) in (first..).zip(sets) {
            let offset = if layout >> number & 1 == 1 { offsets.next() } else { None };
            self.sets.insert((point, number), (prefix(number), set, offset));
            // Another set stays only if the layouts agree as far as the lower of the two. Vulkan also keeps a higher set
            // if this one was undefined, which no program can be expected to rely on.
            self.sets.retain(|&(other_point, other), bound| {
                other_point != point || (bound.0 ^ layout) & ((2 << other.min(number)) - 1) == 0
            });
        }
    }

    fn push(&mut self, stages: u32, offset: u32, words: &[u32]) {
        self.constants.extend((offset..).step_by(4).zip(words.iter().map(|&word| (stages, word))));
    }

    fn holds_all_of(&self, other: &Self) -> bool {
        other.sets.iter().all(|(key, bound)| self.sets.get(key) == Some(bound))
            && other.constants.iter().all(|(key, word)| self.constants.get(key) == Some(word))
    }
}

/// What the driver has been told: each piece's state, and a copy of it at each fill.
#[derive(Default)]
struct Below {
    pieces: BTreeMap<usize, Model>,
    at_fills: Vec<Model>,
}

impl Below {
    /// # Safety
    /// The words must be valid arguments for the command `name`.
    unsafe fn note(&mut self, layouts: &[u64], name: &str, [piece, b, c, d, e, f, g, h, ..]: Words) {
        /// The upper half of a 32-bit argument's word may hold anything, and so may the pointer beside a count of 0.
        unsafe fn list<'a, T>(start: usize, count: usize) -> &'a [T] {
            // SAFETY: the command's array has this many elements.
            if count as u32 == 0 { &[] } else { unsafe { slice::from_raw_parts(start as _, count as u32 as usize) } }
        }
        // SAFETY: each arm reads the words as Vulkan declares that command's arguments.
        unsafe {
            match name {
                "vkBeginCommandBuffer" => drop(self.pieces.remove(&piece)),
                "vkCmdBindDescriptorSets" => {
                    let layout = layouts.iter().position(|&it| it == c as u64).expect("the layout is the program's");
                    let model = self.pieces.entry(piece).or_default();
                    model.bind(b as i32, layout, d as u32 as usize, list(f, e), list(h, g));
                }
                "vkCmdPushConstants" => {
                    let words = list::<[u8; 4]>(f, e as u32 as usize / 4).iter().map(|&word| u32::from_ne_bytes(word));
                    self.pieces.entry(piece).or_default().push(c as u32, d as u32, &Vec::from_iter(words));
                }
                "vkCmdFillBuffer" => self.at_fills.push(self.pieces.entry(piece).or_default().clone()),
                _ => {}
            }
        }
    }
}

struct Objects {
    layouts: Vec<Owned<vk::PipelineLayout>>,
    /// Four sets with no dynamic offset, and four with one.
    sets: [Vec<vk::DescriptorSet>; 2],
    _pool: Owned<vk::DescriptorPool>,
    _set_layouts: Vec<Owned<vk::DescriptorSetLayout>>,
}

impl Objects {
    fn new(Rig { device, .. }: &Rig) -> Result<Self> {
        let kinds = [vk::DescriptorType::STORAGE_BUFFER, vk::DescriptorType::STORAGE_BUFFER_DYNAMIC];
        let range = |stage_flags, first: u32, count: u32| vk::PushConstantRange {
            stage_flags,
            offset: 4 * WORDS * first,
            size: 4 * WORDS * count,
        };
        let ranges = [range(Stages::VERTEX, 0, 1), range(Stages::COMPUTE, 0, 2), range(Stages::FRAGMENT, 2, 1)];
        // SAFETY: each create info points at live locals, and the pool has room for the sets.
        unsafe {
            let set_layout = |kind| {
                let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(kind).descriptor_count(1);
                let bindings = [binding.stage_flags(Stages::ALL)];
                let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
                device.own("vkCreateDescriptorSetLayout", || device.create_descriptor_set_layout(&info, None))
            };
            let set_layouts = kinds.into_iter().map(set_layout).collect::<Result<Vec<_>>>()?;
            let layout = |number: usize| {
                let sets: Vec<_> = (0..SETS).map(|set| *set_layouts[number >> set & 1]).collect();
                let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&ranges);
                device.own("vkCreatePipelineLayout", || device.create_pipeline_layout(&info, None))
            };
            let layouts = (0..LAYOUTS).map(layout).collect::<Result<_>>()?;
            let sizes = kinds.map(|ty| vk::DescriptorPoolSize { ty, descriptor_count: 4 });
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(8).pool_sizes(&sizes);
            let pool = device.own("vkCreateDescriptorPool", || device.create_descriptor_pool(&info, None))?;
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(*pool);
            let sets = |kind: usize| device.allocate_descriptor_sets(&info.set_layouts(&[*set_layouts[kind]; 4]));
            Ok(Self { layouts, sets: [sets(0)?, sets(1)?], _pool: pool, _set_layouts: set_layouts })
        }
    }

    /// Records the steps, and gives the program's state at each check.
    fn record(&self, rig: &Rig, commands: &Commands, steps: &[Step]) -> Vec<Model> {
        let (mut model, mut at_checks, buffer) = (Model::default(), Vec::new(), commands.handle());
        for (time, step) in (1u32..).zip(steps) {
            match *step {
                Step::Bind { point, layout, first, count, choice } => {
                    let kinds = (first..first + count).map(|number| (number, layout >> number & 1));
                    let sets: Vec<_> =
                        kinds.clone().map(|(number, kind)| self.sets[kind][(choice + number) % 4]).collect();
                    let dynamic = kinds.filter(|&(_, kind)| kind == 1);
                    let offsets: Vec<_> = dynamic.map(|(number, _)| 256 * (4 * time + number as u32)).collect();
                    let handle = *self.layouts[layout];
                    // SAFETY: each set is of the layout's kind, with an offset if that is dynamic.
                    unsafe {
                        rig.device.cmd_bind_descriptor_sets(buffer, point, handle, first as u32, &sets, &offsets)
                    };
                    model.bind(
                        point.as_raw(),
                        layout,
                        first,
                        &Vec::from_iter(sets.iter().map(|it| it.as_raw())),
                        &offsets,
                    );
                }
                Step::Push { layout, range, first, count } => {
                    let (offset, words) = (4 * (WORDS * range as u32 + first), vec![time; count as usize]);
                    let (handle, bytes) = (*self.layouts[layout], time.to_ne_bytes().repeat(words.len()));
                    // SAFETY: the bytes lie in the ranges of just these stages.
                    unsafe { rig.device.cmd_push_constants(buffer, handle, RANGES[range], offset, &bytes) };
                    model.push(RANGES[range].as_raw(), offset, &words);
                }
                Step::Launch => rig.cells.chain(commands, &rig.copy, 0..1),
                Step::Check => {
                    commands.fill(&rig.cells.0, 0);
                    at_checks.push(model.clone());
                }
            }
        }
        at_checks
    }
}

fn random_state_survives_cuts() -> Result<()> {
    let rig = Rig::open()?;
    let (objects, commands, below) = (Objects::new(&rig)?, rig.device.commands()?, Arc::<Mutex<Below>>::default());
    let (observed, handles) = (below.clone(), Vec::from_iter(objects.layouts.iter().map(|layout| layout.as_raw())));
    // SAFETY: the fake shows each call with its own arguments.
    let _observation = journal::observe(move |name, words| unsafe { observed.lock().note(&handles, name, words) });

    let check = |steps: &[Step]| {
        let mut expected = Vec::new();
        commands.record(Default::default(), |commands| expected = objects.record(&rig, commands, steps))?;
        journal::take();
        let found = std::mem::take(&mut below.lock().at_fills);
        ensure!(found.len() == expected.len(), "{} of {} fills went down", found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            ensure!(found.holds_all_of(expected), "the program has {expected:?}, but the piece has {found:?}");
        }
        Ok(())
    };
    let config = Config { cases: 2000, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() };
    let outcome = TestRunner::new(config)
        .run(&vec(step(), 0..40), |steps| check(&steps).map_err(|error| TestCaseError::fail(format!("{error:#}"))));
    outcome.map_err(|error| anyhow!("{error}"))
}
