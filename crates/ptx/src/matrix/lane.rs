//! Numbers that depend only on the lane, in a form that compiles to a few shifts and masks.

/// The lanes of a warp.
pub const LANES: u32 = 32;
pub const LANE_BITS: usize = LANES.ilog2() as usize;

/// A constant, with some bits of the lane's number copied into places where the constant has zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneFunction {
    /// The value in lane 0.
    pub constant: u32,
    /// For each bit of the lane's number, the place that it is copied to.
    places: [Option<u8>; LANE_BITS],
}

/// One term of a [`LaneFunction`]: `(lane >> from & mask) << to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub from: u32,
    pub mask: u32,
    pub to: u32,
}

impl LaneFunction {
    /// Recovers the form of `function`, which must have it. Every layout only rearranges bits, so all that are composed
    /// from layouts do.
    pub fn of(function: impl Fn(u32) -> u32) -> Self {
        let constant = function(0);
        let place = |bit: usize| (function(1 << bit) ^ constant).checked_ilog2().map(|place| place as u8);
        Self { constant, places: std::array::from_fn(place) }
    }

    pub fn at(self, lane: u32) -> u32 {
        let copy = |(bit, place): (usize, &Option<u8>)| place.map(|place| (lane >> bit & 1) << place);
        self.constant + self.places.iter().enumerate().filter_map(copy).sum::<u32>()
    }

    /// The value, if every lane has the same.
    pub fn uniform(self) -> Option<u32> {
        self.places.iter().all(Option::is_none).then_some(self.constant)
    }

    /// Whether each lane's value is its own number, so that a shuffle from that lane can be left out.
    pub fn is_own_lane(self) -> bool {
        self == Self::of(|lane| lane)
    }

    /// The terms to add to the constant. No two have a bit in common, so `or` serves as well.
    pub fn fields(self) -> Vec<Field> {
        let mut fields = Vec::<Field>::new();
        for (from, place) in (0..).zip(self.places) {
            let Some(to) = place.map(u32::from) else { continue };
            // Bits that move by the same distance share one shift.
            match fields.iter_mut().find(|field| field.from + to == field.to + from) {
                Some(field) => field.mask |= 1 << (from - field.from),
                None => fields.push(Field { from, mask: 1, to }),
            }
        }
        fields
    }
}
