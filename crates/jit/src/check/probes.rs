//! What each of a kernel's probes looks at.

use std::ops::Range;
use std::time::Duration;

use cuvee_ptx::Space;
use rustc_hash::FxHashSet;

/// Says whether a value is computed from an undefined one: 0 if not, and otherwise one more than the number of the
/// probe that saw the undefined value come about. Generated code carries it beside the value, as a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint(pub u32);

impl Taint {
    pub const NONE: Self = Self(0);

    pub fn from_probe(number: u32) -> Self {
        Self(number + 1)
    }

    pub fn probe(self) -> Option<u32> {
        self.0.checked_sub(1)
    }
}

pub struct Probes {
    pub list: Vec<Probe>,
    pub hang_limit: Duration,
    /// The bytes that one cell of a shadow stands for: the kernel's smallest access to the space, or 4.
    pub shared_granule: u32,
    pub local_granule: u32,
    /// Without that, nothing needs to know how threads are ordered.
    pub may_share: bool,
    /// The lines of the barriers at which a warp must arrive by one instruction, and so must the block if they have no count.
    pub aligned_barriers: FxHashSet<u32>,
    /// The names of the shared variables, by their addresses.
    pub variables: Vec<(Range<u64>, String)>,
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub line: u32,
    pub action: Action,
    /// How many of the probes after it run in its call. They are plain loads at other offsets from the same address,
    /// and their results follow its own.
    pub followers: u32,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// Comes before the access. It takes the address, the taint of what the access uses, and the address's origin.
    /// Unless the space is global, it then takes each word that is stored and each one's taint, and gives the taint of
    /// each element that is read.
    Access(Transfer),
    /// Comes after a strong access or an `mbarrier` instruction. It takes the address, and whether the thread acquires.
    Signal {
        space: Space,
        offset: i64,
        releases: bool,
    },
    CommitCopies,
    /// Completes all of the thread's copies, or all but so many of its latest groups.
    AwaitCopies(Option<u32>),
    /// Takes a taint.
    Use(Usage),
    /// Comes before a shuffle, and takes its value's taint.
    Offer,
    /// Comes after it, and gives its result's.
    Receive,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub space: Space,
    pub offset: i64,
    pub bytes: u32,
    pub element_bytes: u32,
    pub mode: Mode,
    pub is_strong: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
    /// An atomic. An exchange keeps nothing of the old value. An `and` counts as one, since cooperative groups clear
    /// their bits of an undefined word with it.
    Update {
        keeps_old: bool,
    },
    /// The source of a `cp.async`. Its probe also takes the number of bytes that are read.
    CopyFrom,
    /// The destination. Its probe also takes the low word of the source's address, which stands for the data.
    CopyTo,
}

impl Mode {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::CopyFrom)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Read | Self::CopyFrom => "read",
            Self::Write => "write",
            Self::Update { .. } => "atomic",
            Self::CopyTo => "`cp.async`",
        }
    }
}

/// What makes an undefined value matter. Merely computing with one, or copying it in the block's memory, does not.
#[derive(Clone, Copy)]
pub enum Usage {
    Branch,
    Address,
    /// By an access to global memory, as its address or its data.
    Global,
    Operand,
}

impl Usage {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Branch => "decides a branch",
            Self::Address => "is part of an address",
            Self::Global => "goes into a write to global memory",
            Self::Operand => "is an instruction's operand",
        }
    }
}

impl Probes {
    /// Such as "byte 12 of `tile`".
    pub fn name_shared(&self, address: u64) -> String {
        match self.variables.iter().find(|(range, _)| range.contains(&address)) {
            Some((range, name)) => format!("byte {} of `{name}`", address - range.start),
            None => format!("shared address {address:#x}"),
        }
    }
}
