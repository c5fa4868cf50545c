#pragma once

namespace partita {

// Tells the watchdog that a piece of work is done. A job is ended once no rank has called this for ddp_timeout seconds,
// so every long loop calls it, and no loop that only polls does. Any thread may, and it takes a few nanoseconds.
void note_progress();

// Whether note_progress was called since this was last asked. Only the watchdog asks.
bool take_progress();

}  // namespace partita
