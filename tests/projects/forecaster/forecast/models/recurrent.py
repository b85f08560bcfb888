from torch import nn


class Model(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(channels, width), nn.GELU())
        self.cell = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, channels)

    def forward(self, past):
        states, _ = self.cell(self.embed(past))
        return self.head(states[:, -1])
