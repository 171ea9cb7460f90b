"""2048, played in words."""

import math
import random
import re

GOAL_TILE = 128
MOVES = ("up", "down", "left", "right")
ASK = "Choose one: left, right, up, down"
WON = "You win."

Board = list[list[int]]


class Game:
    """The opening also seeds the new tiles, so the games of one group differ only by their moves.

    It may limit the moves, as in "You have 2 moves". One that moves nothing counts too.
    """

    def __init__(self, opening: str) -> None:
        cells = [0 if cell == "-" else int(cell) for cell in re.findall(r"\d+|-", opening)]
        self.board = [cells[start : start + 4] for start in range(0, 16, 4)]
        self.score = 0
        self.is_over = False
        self._random = random.Random(opening)
        limit = re.search(r"You have (\d+) moves", opening)
        self._moves_left = int(limit[1]) if limit else math.inf

    def play(self, move: str) -> str:
        """What the player is told next. It never holds the score, which the judge must not see."""
        told = self._after(move)
        self._moves_left -= 1
        if self.is_over or self._moves_left:
            return told
        self.is_over = True
        return told.replace(ASK, "You are out of moves.")

    def _after(self, move: str) -> str:
        moved, points = slide(self.board, move)
        if moved == self.board:
            return f"Nothing moved. {ASK}"
        self.board, self.score = moved, self.score + points
        empty = [(row, column) for row in range(4) for column in range(4) if not moved[row][column]]
        row, column = self._random.choice(empty)
        moved[row][column] = 2 if self._random.random() < 0.9 else 4
        if max(map(max, moved)) >= GOAL_TILE:
            self.is_over = True
            return f"{show(moved)} {WON}"
        self.is_over = all(slide(moved, move)[0] == moved for move in MOVES)
        return f"{show(moved)} No move is left. You lose." if self.is_over else f"{show(moved)} {ASK}"


def show(board: Board) -> str:
    return "Board: " + " / ".join(" ".join(str(cell or "-") for cell in row) for row in board)


def slide(board: Board, move: str) -> tuple[Board, int]:
    """The board after a move, and the points that its merges earn."""
    step = -1 if move in ("right", "down") else 1
    lines = board if move in ("left", "right") else _transposed(board)
    slid, points = [], 0
    for line in lines:
        waiting, merged = [cell for cell in line[::step] if cell], []
        while waiting:
            merged.append(waiting.pop(0))
            if waiting and waiting[0] == merged[-1]:
                merged[-1] += waiting.pop(0)
                points += merged[-1]
        slid.append((merged + [0] * (4 - len(merged)))[::step])
    return (slid if move in ("left", "right") else _transposed(slid)), points


def _transposed(board: Board) -> Board:
    return [list(column) for column in zip(*board, strict=True)]
