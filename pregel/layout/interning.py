"""Interning: gives distinct ids dense 32-bit codes, in order of first appearance."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from partitioners.arrays import as_read_only
from pregel.errors import InputError
from pregel.io import decode_composite_ids, encode_composite_ids
from pregel.io.arrays import to_arrow_array
from pregel.layout.ids import compute_keys, get_string_buffers, to_numpy_type
from pregel.runtime.memory import allocate_lookup_table
from pregel.runtime.storage import IN_MEMORY, ArrayStorage
from pregel_jit import inline, no_alloc_kernel, prefetch

_PREFETCH_DISTANCE = 16  # rows
_MAX_CODE_COUNT = 2**32 - 1
_BATCH_KEYS = 1 << 18
_LARGE_TABLE_SLOTS = 1 << 18
_MAX_CACHED_BYTES = 1 << 22  # of a table that is searched in any order
_MAX_CACHED_SPAN = 3 << 19  # the same for the keys of a direct table, whose lookups are cheaper
_MIN_SORTED_KEYS = 1 << 14
_REGION_BITS = 7
_MAX_DENSE_SPAN_PER_KEY = 16  # at which a direct table is about as large as a hash table
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class KeyTable:
    """A map from int64 keys to codes.

    While the keys are dense in their range, they index an array directly. Otherwise they are in an
    open-addressing hash table.
    """

    def __init__(self, expected_count: int = 0) -> None:
        self.count = 0
        self._keys = np.empty(max(64, expected_count), np.int64)
        self._minimum, self._maximum = 2**63, -(2**63)
        self._first_key = 0  # of `_direct_codes`
        self._direct_codes = np.empty(0, np.uint32)  # each code plus one; empty while hashing
        self._slots = np.empty((0, 2), np.int64)  # a key, and its code plus one
        self._expected_count = expected_count

    @property
    def keys(self) -> np.ndarray:
        """The key of each code."""
        return self._keys[: self.count]

    @property
    def slot_bytes(self) -> int:
        """The size of the hash table, which is 0 while the keys are dense."""
        return self._slots.nbytes

    def intern(self, keys: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
        """Insert the new keys, and return the code of each key, in `codes` if that is given."""
        codes = np.empty(len(keys), np.uint32) if codes is None else codes
        keys = as_read_only(keys)  # as Arrow's arrays are, so that one kernel serves both
        for start in range(0, len(keys), _BATCH_KEYS):
            batch = slice(start, start + _BATCH_KEYS)
            self._intern_batch(keys[batch], codes[batch])
        return codes

    def _intern_batch(self, keys: np.ndarray, codes: np.ndarray) -> None:
        capacity = self.count + len(keys)
        if capacity > _MAX_CODE_COUNT:
            raise InputError("a worker read about 2^32 distinct ids, its limit; raise workers")
        self._keys = ensure_capacity(self._keys, self.count, capacity)
        if self._prepare_direct_codes(keys, capacity):
            is_large = self.count and self._maximum - self._minimum > _MAX_CACHED_SPAN
        else:
            if self.count >= len(self._slots) * 5 // 8:
                self._grow_slots()
            is_large = self._slots.nbytes > _MAX_CACHED_BYTES
            if is_large and capacity > len(self._slots) * 7 // 8:  # if every key is new
                self._grow_slots(capacity)
        if is_large and len(keys) >= _MIN_SORTED_KEYS:
            self._insert_by_region(keys, codes)
            return
        while (row_count := self._insert(keys, codes, len(self._slots) * 5 // 8)) < len(keys):
            keys, codes = keys[row_count:], codes[row_count:]
            self._grow_slots()

    @property
    def _shift(self) -> int:
        return 65 - len(self._slots).bit_length()

    def _insert(self, keys: np.ndarray, codes: np.ndarray, max_count: int) -> int:
        """Write codes until a hash table would exceed `max_count`, and return how many."""
        if len(self._direct_codes):
            arguments = self._first_key, self._direct_codes, self._keys, self.count
            self.count = _insert_dense_keys(keys, *arguments, codes)
            return len(keys)
        row_count, self.count = _insert_keys(
            keys, self._slots, self._shift, self._keys, self.count, max_count, codes
        )
        return row_count

    def _insert_by_region(self, keys: np.ndarray, codes: np.ndarray) -> None:
        """Insert `keys` in the table's order, since each lookup would otherwise miss the TLB.

        The codes of new keys are then renumbered in order of first appearance.
        """
        is_direct, old_count = bool(len(self._direct_codes)), self.count
        sorted_keys, sorted_codes = (buffer[: len(keys)] for buffer in self._sort_buffers)
        region_shift = len(self._direct_codes).bit_length() - _REGION_BITS if is_direct else -1
        cursors = np.zeros((1 << _REGION_BITS) + 1, np.uint32)
        _sort_by_region(keys, self._first_key, region_shift, cursors, sorted_keys, codes)
        self._insert(as_read_only(sorted_keys), sorted_codes, len(self._slots))
        new_keys = self._keys[old_count : self.count].copy()
        new_entries = np.zeros(len(new_keys), np.uint32)
        _restore_order(sorted_codes, old_count, new_entries, codes)
        self._keys[new_entries - 1] = new_keys
        if is_direct:
            self._direct_codes[new_keys - self._first_key] = new_entries
        else:
            _update_slots(new_keys, new_entries, self._slots, self._shift)

    @cached_property
    def _sort_buffers(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(_BATCH_KEYS, np.int64), np.empty(_BATCH_KEYS, np.uint32)

    def _prepare_direct_codes(self, keys: np.ndarray, capacity: int) -> bool:
        """Make `_direct_codes` cover `keys` if all keys are dense, and return whether they are."""
        self._minimum = min(self._minimum, int(keys.min()))
        self._maximum = max(self._maximum, int(keys.max()))
        size, span = len(self._direct_codes), self._maximum - self._minimum + 1
        if self._first_key <= self._minimum and self._maximum < self._first_key + size:
            return True
        self._direct_codes = np.empty(0, np.uint32)
        # A direct table tolerates twice the span, so that the form changes only as the keys double.
        if span > min(_MAX_DENSE_SPAN_PER_KEY * capacity * (2 if size else 1), 2**31 - 1):
            return False
        self._slots = np.empty((0, 2), np.int64)
        margin = span // 2  # for growth; pages that are never written are never resident
        self._first_key = max(self._minimum - margin, -(2**63))
        end_key = self._maximum + 1 + margin
        self._direct_codes = allocate_lookup_table(end_key - self._first_key, np.uint32)
        self._reinsert_keys(by_region=False)
        return True

    def _grow_slots(self, min_count: int = 32) -> None:
        count = max(min_count, self.count, self._expected_count)
        slot_count = 1 << (count * 8 // 5).bit_length()
        slot_count *= 2 if self.count and slot_count < _LARGE_TABLE_SLOTS else 1
        self._slots = np.empty((0, 2), np.int64)  # frees the old slots first
        self._slots = allocate_lookup_table(2 * slot_count, np.int64).reshape(-1, 2)
        self._reinsert_keys(by_region=self._slots.nbytes > _MAX_CACHED_BYTES)

    def _reinsert_keys(self, by_region: bool) -> None:
        """Fill a new table with the known keys, which get the same codes."""
        known_keys, self.count = as_read_only(self.keys), 0
        for start in range(0, len(known_keys), _BATCH_KEYS):
            keys = known_keys[start : start + _BATCH_KEYS]
            if by_region:
                self._insert_by_region(keys, np.empty(len(keys), np.uint32))
            else:
                self._insert(keys, np.empty(len(keys), np.uint32), len(self._slots))


class IdTable:
    """Codes for ids of one Arrow type: an integer type, large_string, large_binary or struct."""

    def __init__(self, id_type: pa.DataType, expected_count: int = 0) -> None:
        self.type = id_type
        self._table = KeyTable(expected_count)
        self._offsets = np.zeros(1, np.int64)  # the distinct strings, in Arrow's layout
        self._bytes = np.empty(0, np.uint8)

    def __len__(self) -> int:
        return self._table.count

    def get_sizes(self) -> np.ndarray:
        """Return the number of distinct ids, their bytes, and the bytes of the hash table."""
        text_bytes = self._offsets[len(self)] if len(self._offsets) > 1 else 0
        return np.array([len(self), 8 * len(self) + text_bytes, self._table.slot_bytes])

    def get_ids(self) -> pa.Array:
        """Return the id of each code."""
        if pa.types.is_integer(self.type):
            return to_arrow_array(self._table.keys.astype(to_numpy_type(self.type), copy=False))
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._bytes)]
        if pa.types.is_struct(self.type):
            encoded = pa.Array.from_buffers(pa.large_binary(), len(self), buffers)
            return decode_composite_ids(encoded, self.type)
        return pa.Array.from_buffers(self.type, len(self), buffers)

    def intern(self, ids: pa.Array, codes: np.ndarray | None = None) -> np.ndarray:
        """Insert the new ids, and return the code of each id, in `codes` if that is given."""
        ids = encode_composite_ids(ids) if pa.types.is_struct(self.type) else ids
        stored_count, keys = len(self), compute_keys(ids)
        codes = self._table.intern(keys, codes)
        if pa.types.is_integer(self.type):
            return codes
        # A hash only proposes a code. After a collision, a string retries with the next key.
        offsets, data = get_string_buffers(ids)
        rows = np.arange(len(ids))
        while len(rows):
            self._offsets = ensure_capacity(self._offsets, stored_count + 1, len(self) + 1)
            size = self._offsets[stored_count]
            self._bytes = ensure_capacity(self._bytes, size, size + offsets[-1] - offsets[0])
            collision_count = _store_and_compare_strings(
                offsets, data, rows, codes, self._offsets, self._bytes, stored_count
            )
            rows, stored_count = rows[:collision_count], len(self)
            keys[rows] += 1
            codes[rows] = self._table.intern(keys[rows])
        return codes


def ensure_capacity(
    array: np.ndarray, size: int, capacity: int, storage: ArrayStorage = IN_MEMORY
) -> np.ndarray:
    """Return `array` if it has `capacity` elements, or a larger copy of its first `size`."""
    if capacity <= len(array):
        return array
    larger = storage.allocate(max(capacity, 2 * len(array)), array.dtype)
    larger[:size] = array[:size]
    return larger


@inline
def _hash_to_slot(key: np.int64, shift: int) -> np.uint64:
    mixed = np.uint64(key) * _HASH_MULTIPLIER
    return ((mixed ^ (mixed >> np.uint64(32))) * _HASH_MULTIPLIER) >> np.uint64(shift)


@inline
def _find_slot(key: np.int64, slots: np.ndarray, shift: int) -> np.uint64:
    """Return the slot that holds `key`, or the empty slot where linear probing ends."""
    slot = _hash_to_slot(key, shift)
    while slots[slot, 0] != key and slots[slot, 1]:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@inline
def _prefetch_slot(keys: np.ndarray, row: int, slots: np.ndarray, shift: int) -> None:
    """Start loading the slot of a key that comes some rows after `row`."""
    later_key = keys[np.uint64(min(row + 2 * _PREFETCH_DISTANCE, len(keys) - 1))]
    prefetch(slots, 2 * np.int64(_hash_to_slot(later_key, shift)))


@no_alloc_kernel
def _sort_by_region(
    keys: np.ndarray,
    first_key: int,
    region_shift: int,
    cursors: np.ndarray,
    sorted_keys: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Counting-sort `keys` by their part of a direct table or, for `region_shift` -1, of slots."""
    if region_shift < 0:
        for row in range(len(keys)):
            positions[row] = _hash_to_slot(keys[row], 64 - _REGION_BITS)
    else:
        for row in range(len(keys)):
            positions[row] = np.uint64(keys[row] - first_key) >> np.uint64(region_shift)
    for region in positions:
        cursors[region + np.uint64(1)] += 1
    for region in range(1, len(cursors)):
        cursors[region] += cursors[region - 1]
    for row in range(len(keys)):
        region = positions[row]
        cursor = positions[row] = cursors[region]
        cursors[region] = cursor + 1
        sorted_keys[cursor] = keys[row]


@no_alloc_kernel
def _restore_order(
    sorted_codes: np.ndarray, old_count: int, new_entries: np.ndarray, codes: np.ndarray
) -> None:
    """Replace the positions in `codes` by the codes there, renumbering those from `old_count` on.

    The zeroed `new_entries` receives the final code plus one for each of those.
    """
    count = old_count
    for row in range(len(codes)):
        code = codes[row] = sorted_codes[codes[row]]
        if code >= old_count:
            index = np.uint64(code - old_count)
            if not new_entries[index]:
                count += 1
                new_entries[index] = count
            codes[row] = new_entries[index] - 1


@no_alloc_kernel
def _update_slots(keys: np.ndarray, entries: np.ndarray, slots: np.ndarray, shift: int) -> None:
    for row in range(len(keys)):
        _prefetch_slot(keys, row, slots, shift)
        slots[_find_slot(keys[row], slots, shift), 1] = entries[row]


@no_alloc_kernel
def _insert_dense_keys(
    keys: np.ndarray,
    first_key: int,
    direct_codes: np.ndarray,
    distinct_keys: np.ndarray,
    key_count: int,
    codes: np.ndarray,
) -> int:
    """Give a code to each key, and return the new `key_count`."""
    for row in range(len(keys)):
        prefetch(direct_codes, keys[min(row + 2 * _PREFETCH_DISTANCE, len(keys) - 1)] - first_key)
        index = np.uint64(keys[row] - first_key)
        if not direct_codes[index]:
            distinct_keys[key_count] = keys[row]
            key_count += 1
            direct_codes[index] = key_count
        codes[row] = direct_codes[index] - 1
    return key_count


@no_alloc_kernel
def _insert_keys(
    keys: np.ndarray,
    slots: np.ndarray,
    shift: int,
    distinct_keys: np.ndarray,
    key_count: int,
    max_count: int,
    codes: np.ndarray,
) -> tuple[int, int]:
    """Give a code to each key up to `max_count`. Return the rows done, and the new `key_count`."""
    for row in range(len(keys)):
        _prefetch_slot(keys, row, slots, shift)
        slot = _find_slot(keys[row], slots, shift)
        if not slots[slot, 1]:
            if key_count >= max_count:
                return row, key_count
            distinct_keys[key_count] = slots[slot, 0] = keys[row]
            key_count += 1
            slots[slot, 1] = key_count
        codes[row] = slots[slot, 1] - 1
    return len(keys), key_count


@no_alloc_kernel
def _store_and_compare_strings(
    offsets: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    stored_offsets: np.ndarray,
    stored_bytes: np.ndarray,
    stored_count: int,
) -> int:
    """Store the string of each new code, and compare each other row with its code's string.

    Move the rows that differ to the front of `rows`, and return their count.
    """
    collision_count, last = 0, len(rows) - 1
    for index in range(len(rows)):
        prefetch(stored_offsets, codes[rows[min(index + 2 * _PREFETCH_DISTANCE, last)]])
        later_code = codes[rows[min(index + _PREFETCH_DISTANCE, last)]]
        prefetch(stored_bytes, stored_offsets[min(later_code, stored_count)])
        row = rows[index]
        start, length = np.uint64(offsets[row]), offsets[row + 1] - offsets[row]
        code = np.int64(codes[row])
        stored_start = np.uint64(stored_offsets[code])
        if code == stored_count:
            for byte in range(np.uint64(length)):
                stored_bytes[stored_start + byte] = data[start + byte]
            stored_count += 1
            stored_offsets[stored_count] = stored_offsets[code] + length
            continue
        difference = np.int64(stored_offsets[code + 1] - stored_offsets[code] != length)
        if not difference:
            for byte in range(np.uint64(length)):
                difference |= stored_bytes[stored_start + byte] ^ data[start + byte]
        if difference:
            rows[collision_count] = row
            collision_count += 1
    return collision_count
