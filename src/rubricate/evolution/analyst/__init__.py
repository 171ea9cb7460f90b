"""What a capable model does beside training: it reads rollouts, writes twins and proposes edits."""
